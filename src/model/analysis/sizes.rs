//! The latest sizes of one model's groups of agents.

use super::tally::Group;

/// Far more groups than the prober follows.
const MOST: usize = 512;

struct Size {
    group: Group,
    agents: u64,
    has_varied: bool,
}

#[derive(Default)]
pub struct Sizes(Vec<Size>);

impl Sizes {
    /// Notes a reading, and says whether it is news.
    pub fn set(&mut self, group: Group, agents: u64) -> bool {
        let has_room = self.0.len() < MOST;
        match self.0.iter_mut().find(|known| known.group == group) {
            Some(known) if known.agents != agents => (known.agents, known.has_varied) = (agents, true),
            None if has_room => self.0.push(Size { group, agents, has_varied: false }),
            _ => return false,
        }
        true
    }

    /// The sizes now. Classes are read less often than the total, so those that vary share what has changed since.
    pub fn current(&self) -> Vec<(Group, f64)> {
        let is_class = |size: &Size| matches!(size.group, Group::Class(_));
        let sum = |wanted: &dyn Fn(&Size) -> bool| {
            self.0.iter().filter(|it| wanted(it)).map(|it| it.agents as f64).sum::<f64>()
        };
        let (all, in_classes) = (sum(&|size| size.group == Group::All), sum(&is_class));
        let varying = sum(&|size| is_class(size) && size.has_varied);
        let scale = if all > 0.0 && varying > 0.0 { (1.0 + (all - in_classes) / varying).max(0.0) } else { 1.0 };
        let scaled = |size: &Size| size.agents as f64 * if is_class(size) && size.has_varied { scale } else { 1.0 };
        self.0.iter().map(|size| (size.group, scaled(size))).collect()
    }
}
