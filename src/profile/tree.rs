//! Stacks stored once each, as a caller's stack and one more frame.

use rustc_hash::FxHashMap;

/// A stack's callers, and its innermost frame.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Link {
    pub parent: u32,
    pub frame: u32,
}

/// Stack 0 is empty, and a stack's number is higher than its parent's.
pub(super) struct Tree {
    pub links: Vec<Link>,
    /// Most stacks have one callee, which is found here without hashing.
    first_child: Vec<u32>,
    other_children: FxHashMap<Link, u32>,
}

impl Default for Tree {
    fn default() -> Self {
        Self { links: vec![Link::default()], first_child: vec![0], other_children: FxHashMap::default() }
    }
}

impl Tree {
    /// The stacks, without the means to add more.
    pub fn into_links(self) -> Vec<Link> {
        self.links
    }

    pub fn child(&mut self, parent: u32, frame: u32) -> u32 {
        let (link, next) = (Link { parent, frame }, self.links.len() as u32);
        let first = &mut self.first_child[parent as usize];
        let id = if *first == 0 {
            *first = next;
            next
        } else if self.links[*first as usize].frame == frame {
            *first
        } else {
            *self.other_children.entry(link).or_insert(next)
        };
        if id == next {
            self.links.push(link);
            self.first_child.push(0);
        }
        id
    }
}
