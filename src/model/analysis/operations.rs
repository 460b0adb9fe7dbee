//! Gives sites their final names, now that all of their stacks are known, and adds them up as rows of the table.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::places::{Line, Link, Name, Places, Site, Sort};
use super::tally::{Cost, Group, Tally, Visits};
use super::timeline::Period;
use crate::model::results::{Operation, Part};

/// A label names at most this many classes.
const MOST_CLASSES: usize = 12;
/// A set that is made anew all the time may be one of many in a step. One this small most likely is.
const SMALL_SET: f64 = 10.0;

/// The index of a row and, unless the whole of it is meant, one of its parts.
pub type RowOrPart = (usize, Option<Name>);

/// One operation, which may be called from several sites.
#[derive(Default)]
pub struct Row {
    pub sort: Sort,
    pub kind: String,
    pub owner: String,
    pub name: String,
    pub sites: Vec<u32>,
    pub cost: Cost,
    /// By class or reporter; 0 for the operation's own work.
    pub parts: FxHashMap<Name, Cost>,
    /// Seconds by part and line of the user's code.
    pub lines: FxHashMap<(Name, Line), f64>,
    /// Its agents, if that is known.
    pub group: Option<Group>,
    recurs: bool,
}

impl Row {
    /// As `modelly.profile` spells it.
    pub fn label(&self) -> String {
        let Self { kind, owner, name, .. } = self;
        match self.sort {
            Sort::Event => format!("event {name}"),
            Sort::Loop | Sort::Direct => format!("{owner}.{name} ({kind})"),
            _ if kind == "model" => format!("{owner}.{name} (nested model)"),
            _ if owner.is_empty() => name.clone(),
            _ => format!("{owner}.{name}"),
        }
    }

    /// The line that most of its time, or of one part's, is at or under, and that line's share of the time.
    pub fn hottest_line(&self, part: Option<Name>) -> Option<(Line, f64)> {
        let mut lines: BTreeMap<Line, f64> = BTreeMap::new();
        for ((_, line), seconds) in self.lines.iter().filter(|((it, _), _)| part.is_none_or(|part| part == *it)) {
            *lines.entry(*line).or_default() += seconds;
        }
        let total: f64 = lines.values().sum();
        let known = lines.into_iter().filter(|(line, _)| line.file != 0);
        known.max_by(|one, other| one.1.total_cmp(&other.1)).map(|(line, seconds)| (line, seconds / total))
    }
}

/// The operations of one model.
pub struct Table<'a> {
    pub tally: &'a Tally,
    pub places: &'a Places,
    /// Row 0 is the rest of the step.
    pub rows: Vec<Row>,
    /// The whole timeline.
    pub whole: Period,
    /// All the time in steps and events.
    pub total: Cost,
    row_of_site: FxHashMap<u32, usize>,
}

/// What a loop's stacks showed of its callees.
#[derive(Default)]
struct Seen {
    classes: BTreeSet<Name>,
    callees: BTreeMap<Name, u64>,
}

impl<'a> Table<'a> {
    pub fn new(tally: &'a Tally, places: &'a Places) -> Self {
        let rest = Row { kind: "rest".into(), name: "the rest of the step".into(), ..Row::default() };
        let whole = Period::sum(tally.timeline.periods.values());
        let mut table =
            Self { tally, places, rows: vec![rest], whole, total: Cost::default(), row_of_site: FxHashMap::default() };
        let costs = || {
            tally
                .costs
                .iter()
                .map(|(place, cost)| (&places.places[*place], *cost))
                .filter(|it| it.0.phase.is_profiled())
        };

        let mut sites: BTreeMap<u32, Seen> = BTreeMap::new();
        for (place, cost) in costs() {
            for link in &places.chains[place.chain] {
                let seen = sites.entry(link.site).or_default();
                if link.part != 0 {
                    seen.classes.insert(link.part);
                    *seen.callees.entry(link.callee).or_default() += cost.ticks;
                }
            }
        }
        let mut by_name = FxHashMap::default();
        for (number, seen) in &sites {
            let site = &places.sites[*number];
            let (owner, name) = table.names_of(site, seen);
            let row = *by_name.entry((site.kind, owner.clone(), name.clone())).or_insert(table.rows.len());
            if row == table.rows.len() {
                table.rows.push(Row {
                    sort: site.sort,
                    kind: places.names[site.kind].clone(),
                    owner,
                    name,
                    ..Row::default()
                });
            }
            table.rows[row].sites.push(*number);
            table.row_of_site.insert(*number, row);
        }

        for (place, cost) in costs() {
            table.total += cost;
            let chain = &places.chains[place.chain];
            for (index, link) in table.rows_in(place.chain) {
                let (part, depth) = (
                    link.map_or(0, |link| link.part),
                    chain.iter().filter(|it| table.row_of_site[&it.site] == index).count(),
                );
                let row = &mut table.rows[index];
                row.cost += cost;
                row.recurs |= depth > 1 || link.is_some_and(|link| link.recurs);
                *row.parts.entry(part).or_default() += cost;
                *row.lines.entry((part, place.line)).or_default() += cost.wall_s;
            }
        }
        for index in 0..table.rows.len() {
            table.rows[index].group = table.group_of(&table.rows[index]);
        }
        table
    }

    /// The owner and the name of the operation at a site.
    fn names_of(&self, site: &Site, seen: &Seen) -> (String, String) {
        let names = &self.places.names;
        if site.sort != Sort::Loop {
            return (names[site.owner].clone(), names[site.name].clone());
        }
        let mut classes: BTreeSet<&str> = seen.classes.iter().map(|class| names[*class].as_str()).collect();
        match names[site.owner].as_str() {
            "" => {}
            "*" => classes.extend(self.classes().map(|class| names[class].as_str())),
            class => classes = BTreeSet::from([class]),
        }
        let shown: Vec<_> =
            classes.iter().copied().take(MOST_CLASSES).chain((classes.len() > MOST_CLASSES).then_some("…")).collect();
        let callee = seen.callees.iter().max_by_key(|callee| callee.1).map(|callee| *callee.0);
        let name = Some(site.name).filter(|name| *name != 0).or(callee).map_or("<callable>", |name| &names[name]);
        (if shown.is_empty() { "agents".into() } else { shown.join("|") }, name.to_owned())
    }

    /// The classes that had agents.
    pub fn classes(&self) -> impl Iterator<Item = Name> {
        self.tally.sizes.keys().filter_map(|group| match *group {
            Group::Class(class) if self.size(*group) > Some(0.0) => Some(class),
            _ => None,
        })
    }

    /// The mean size of a group over the steps or, if none was counted, its last.
    pub fn size(&self, group: Group) -> Option<f64> {
        self.whole.size(group).or_else(|| self.tally.sizes.get(&group).map(|size| *size as f64))
    }

    /// Which agents a hand-written loop visits is not known, nor whether several sets hold the same ones.
    fn group_of(&self, row: &Row) -> Option<Group> {
        let of_site = |&number: &u32| {
            let owner = self.places.sites[number].owner;
            match self.places.names[owner].as_str() {
                "*" => Some(Group::All),
                "" => Some(Group::Set(number)).filter(|_| self.is_one_set(number)),
                _ => Some(Group::Class(owner)),
            }
        };
        let first = of_site(row.sites.first()?).filter(|_| row.sort == Sort::Loop && !row.recurs)?;
        row.sites.iter().all(|site| of_site(site) == Some(first)).then_some(first)
    }

    /// Whether the loop at a site visits one set in a step.
    fn is_one_set(&self, site: u32) -> bool {
        let agree = |visits: &Visits| visits.differed == 0 && (visits.different.len() == 1 || visits.agreed > 0);
        self.tally.visits.get(&site).is_some_and(agree) && self.size(Group::Set(site)) >= Some(SMALL_SET)
    }

    /// The rows that a chain's time counts for, each once, with the outermost link of each.
    pub fn rows_in(&self, chain: u32) -> Vec<(usize, Option<&'a Link>)> {
        let mut rows: Vec<(usize, Option<&Link>)> = Vec::new();
        for link in &self.places.chains[chain] {
            let row = self.row_of_site[&link.site];
            if rows.iter().all(|known| known.0 != row) {
                rows.push((row, Some(link)));
            }
        }
        if rows.is_empty() { vec![(0, None)] } else { rows }
    }

    /// The cost of each row, and of each of its parts, in some chains.
    pub fn costs_in<'c>(&self, chains: impl Iterator<Item = (&'c u32, &'c Cost)>) -> BTreeMap<RowOrPart, Cost> {
        let mut costs: BTreeMap<_, Cost> = BTreeMap::new();
        for (chain, cost) in chains {
            for (row, link) in self.rows_in(*chain) {
                *costs.entry((row, None)).or_default() += *cost;
                *costs.entry((row, Some(link.map_or(0, |link| link.part)))).or_default() += *cost;
            }
        }
        costs
    }

    /// The population of one class of a loop.
    pub fn part_agents(&self, row: &Row, class: Name) -> Option<f64> {
        match row.group.filter(|_| class != 0)? {
            Group::All | Group::Class(_) => self.size(Group::Class(class)).filter(|agents| *agents > 0.0),
            set if !row.owner.contains('|') => self.size(set),
            _ => None,
        }
    }

    /// The lines that a vectorised model, which has little else, spends the rest of its step in.
    fn costliest_lines(&self, row: &Row, mean_step_s: Option<f64>) -> Vec<Part> {
        const MOST: usize = 5;
        const LEAST_SHARE: f64 = 0.03;
        let lines = row.lines.iter().map(|((_, line), wall_s)| (*line, *wall_s));
        let mut lines: Vec<_> = lines.filter(|it| it.0.file != 0 && it.1 >= LEAST_SHARE * self.total.wall_s).collect();
        lines.sort_by(|one, other| other.1.total_cmp(&one.1).then(one.0.cmp(&other.0)));
        let part = |(line, wall_s): (Line, f64)| Part {
            name: format!("{} ({})", self.places.show(line), self.places.names[line.function]),
            wall_s,
            share: wall_s / self.total.wall_s,
            mean_step_s: mean_step_s.map(|mean| mean * wall_s / row.cost.wall_s),
            line: Some(self.places.show(line)),
            ..Part::default()
        };
        lines.into_iter().take(MOST).map(part).collect()
    }

    /// A row's classes or reporters, and its own work. `counted` has their costs in the steps that were counted.
    fn parts(&self, row: &Row, counted: impl Fn(Name) -> Option<Cost>) -> Vec<Part> {
        let mut parts = Vec::new();
        for (&part, cost) in &row.parts {
            let mut add = |name: String, seconds: fn(Cost) -> f64| {
                let mean_step_s = counted(part).and_then(|cost| self.whole.per_step(seconds(cost)));
                let (wall_s, agents) = (seconds(*cost), self.part_agents(row, part));
                let line = row.hottest_line(Some(part)).filter(|_| part != 0).map(|line| self.places.show(line.0));
                let (share, us_per_agent_step) = (wall_s / self.total.wall_s, per_agent(mean_step_s, agents));
                parts.push(Part {
                    name,
                    wall_s,
                    share,
                    mean_step_s,
                    agents,
                    us_per_agent_step,
                    line,
                    ..Part::default()
                });
            };
            match (row.sort, &self.places.names[part]) {
                (sort, _) if part == 0 => {
                    let own = if sort == Sort::Loop { "the loop itself" } else { "the rest of the collection" };
                    add(own.into(), |cost| cost.wall_s - cost.gc_s);
                    // The collector's time says nothing of the operation's own work, where it happens to be set off.
                    add("garbage collection".into(), |cost| cost.gc_s);
                }
                (Sort::Loop, class) => add(class.clone(), |cost| cost.wall_s),
                (_, reporter) => add(format!("reporter \"{reporter}\""), |cost| cost.wall_s),
            }
        }
        parts.retain(|part| part.wall_s > 1e-9);
        parts.sort_by(|one, other| other.wall_s.total_cmp(&one.wall_s).then_with(|| one.name.cmp(&other.name)));
        parts
    }

    /// The rows as results, the costliest first.
    pub fn operations(&self) -> Vec<Operation> {
        let counted = self.costs_in(self.whole.chains.iter());
        let operation = |(index, row): (usize, &Row)| {
            let mean_step_s = counted.get(&(index, None)).and_then(|cost| self.whole.per_step(cost.wall_s));
            let mean_agents = row.group.and_then(|group| self.size(group)).filter(|agents| *agents > 0.0);
            Operation {
                label: row.label(),
                kind: row.kind.clone(),
                owner: row.owner.clone(),
                name: row.name.clone(),
                wall_s: row.cost.wall_s,
                cpu_s: row.cost.cpu_s,
                share: row.cost.wall_s / self.total.wall_s,
                samples: row.cost.ticks,
                calls: None,
                agents: None,
                us_per_agent: None,
                mean_step_s,
                mean_agents,
                us_per_agent_step: per_agent(mean_step_s, mean_agents),
                parts: match index {
                    0 => self.costliest_lines(row, mean_step_s),
                    _ if row.parts.keys().all(|part| *part == 0) => Vec::new(),
                    _ => self.parts(row, |part| counted.get(&(index, Some(part))).copied()),
                },
            }
        };
        let rows = self.rows.iter().enumerate().filter(|row| row.1.cost.ticks > 0);
        let mut operations: Vec<_> = rows.map(operation).collect();
        operations.sort_by(|one, other| other.wall_s.total_cmp(&one.wall_s).then_with(|| one.label.cmp(&other.label)));
        operations
    }
}

fn per_agent(step_s: Option<f64>, agents: Option<f64>) -> Option<f64> {
    Some(step_s? / agents? * 1e6)
}
