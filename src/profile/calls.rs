//! The call tree that views draw.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Origin;
use super::tree::{Link, Tree};

/// A function or a label as views show it; with `--lines`, one line of it.
#[derive(Clone, Debug)]
pub struct Frame {
    /// The whole text, such as `Sheep.feed (wolf_sheep/agents.py)`. Like the other texts here, it is safe to print.
    pub text: String,
    /// The name alone.
    pub name: Arc<str>,
    /// The short name of the source file or the binary; empty for a label.
    pub file: Arc<str>,
    /// The full path of the same.
    pub path: Arc<str>,
    /// The line, where frames are split by line and it is known; else 0.
    pub line: u32,
    /// The line of a Python function's definition; else 0.
    pub first_line: u32,
    /// Whose code it is.
    pub origin: Origin,
    /// The same for all lines of one function.
    pub function: u32,
    /// Ticks with this frame innermost.
    pub own: u64,
    /// Ticks with this frame anywhere, however often it recurs.
    pub total: u64,
    /// Whether some stack has it more than once.
    pub recursive: bool,
}

/// The calls from one frame to another.
#[derive(Clone, Copy, Debug)]
pub struct Edge {
    /// An index into [`Calls::frames`].
    pub caller: u32,
    /// The same.
    pub callee: u32,
    /// Ticks in those calls.
    pub ticks: u64,
}

/// One place in the call tree.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    /// The caller's node.
    pub parent: u32,
    /// An index into [`Calls::frames`]. The root's means nothing.
    pub frame: u32,
    /// How many frames the stack has.
    pub depth: u32,
    /// The nodes below this one are those after it, up to here.
    pub end: u32,
    /// Ticks with exactly this stack.
    pub own: u64,
    /// Ticks with this stack or one below it.
    pub total: u64,
}

/// The stacks that have ticks. The same samples give the same tree, whatever order they came in.
#[derive(Clone, Debug)]
pub struct Calls {
    /// Those that have ticks, in the order of their texts.
    pub frames: Vec<Frame>,
    /// Depth first, with callees in the order of their frames. Node 0 is the root, above all stacks.
    pub nodes: Vec<Node>,
    /// The node of each of the profile's stacks.
    node_of: Vec<u32>,
}

impl Calls {
    /// Merges the stacks of `links` that `frame_of` makes alike, and leaves out those without ticks.
    pub(super) fn new(frames: Vec<Frame>, links: &[Link], ticks: &[u64], frame_of: impl Fn(u32) -> u32) -> Self {
        let (mut first_child, mut next_sibling) = (vec![0; links.len()], vec![0; links.len()]);
        for (id, link) in links.iter().enumerate().skip(1).rev() {
            if ticks[id] > 0 || first_child[id] != 0 {
                next_sibling[id] = std::mem::replace(&mut first_child[link.parent as usize], id as u32);
            }
        }
        let (mut nodes, mut node_of) = (Vec::<Node>::new(), vec![0; links.len()]);
        // Stacks yet to be placed, as (parent node, frame, stack), with the next ones last.
        let (mut waiting, mut callees) = (vec![(0, 0, 0)], Vec::new());
        while let Some(&(parent, frame, _)) = waiting.last() {
            let (id, mut own) = (nodes.len() as u32, 0);
            while let Some((_, _, stack)) = waiting.pop_if(|next| (next.0, next.1) == (parent, frame)) {
                own += ticks[stack as usize];
                node_of[stack as usize] = id;
                let mut child = first_child[stack as usize];
                while child != 0 {
                    callees.push((id, frame_of(links[child as usize].frame), child));
                    child = next_sibling[child as usize];
                }
            }
            callees.sort_unstable_by_key(|&callee| Reverse(callee));
            waiting.append(&mut callees);
            let depth = nodes.get(parent as usize).map_or(0, |parent| parent.depth + 1);
            nodes.push(Node { parent, frame, depth, end: id + 1, own, total: own });
        }
        for id in (1..nodes.len()).rev() {
            let Node { parent, end, total, .. } = nodes[id];
            let parent = &mut nodes[parent as usize];
            parent.total += total;
            parent.end = parent.end.max(end);
        }
        Self { frames, nodes, node_of }
    }

    /// Fills in each frame's own and total ticks, and drops the frames that have none.
    pub(super) fn with_totals(mut self) -> Self {
        let mut counted_until = vec![0; self.frames.len()];
        for (id, node) in self.nodes.iter().enumerate().skip(1) {
            let (frame, until) = (&mut self.frames[node.frame as usize], &mut counted_until[node.frame as usize]);
            frame.own += node.own;
            if id as u32 >= *until {
                frame.total += node.total;
                *until = node.end;
            } else {
                frame.recursive = true;
            }
        }
        let mut kept = 0;
        let mut renumber = |frame: &Frame| {
            kept += u32::from(frame.total > 0);
            kept.saturating_sub(1)
        };
        let numbers: Vec<u32> = self.frames.iter().map(&mut renumber).collect();
        self.nodes[1..].iter_mut().for_each(|node| node.frame = numbers[node.frame as usize]);
        self.frames.retain(|frame| frame.total > 0);
        self
    }

    /// All ticks.
    pub fn ticks(&self) -> u64 {
        self.nodes[0].total
    }

    /// `ticks` as a percentage of all.
    pub fn percent(&self, ticks: u64) -> f64 {
        100.0 * ticks as f64 / self.ticks().max(1) as f64
    }

    /// The innermost frame of a node other than the root.
    pub fn frame(&self, node: u32) -> &Frame {
        &self.frames[self.nodes[node as usize].frame as usize]
    }

    /// The node of one of the profile's stacks, such as a [`super::Point`]'s; the root if it has no ticks.
    pub fn node_of(&self, stack: u32) -> u32 {
        self.node_of.get(stack as usize).copied().unwrap_or(0)
    }

    /// The nodes directly below `node`.
    pub fn callees(&self, node: u32) -> impl Iterator<Item = u32> {
        let end = self.nodes[node as usize].end;
        let within = move |id: u32| (id < end).then_some(id);
        std::iter::successors(within(node + 1), move |&id| within(self.nodes[id as usize].end))
    }

    /// The frames of a node's stack, innermost first, as indices into [`Self::frames`].
    pub fn stack(&self, node: u32) -> impl Iterator<Item = u32> {
        let ids = std::iter::successors(Some(node), |&id| Some(self.nodes[id as usize].parent));
        ids.take_while(|&id| id != 0).map(|id| self.nodes[id as usize].frame)
    }

    /// The frames, those with the most ticks of their own first.
    pub fn by_cost(&self) -> Vec<&Frame> {
        let mut frames: Vec<&Frame> = self.frames.iter().collect();
        frames.sort_by_key(|frame| Reverse((frame.own, frame.total)));
        frames
    }

    /// For each node, whether its function is already on the stack above it.
    fn recurs(&self) -> Vec<bool> {
        let mut open_until = vec![0; self.frames.iter().map(|frame| frame.function as usize + 1).max().unwrap_or(0)];
        let below_root = (1..self.nodes.len() as u32).map(|id| {
            let until = &mut open_until[self.frame(id).function as usize];
            let recurs = id < *until;
            *until = self.nodes[id as usize].end.max(*until);
            recurs
        });
        [false].into_iter().chain(below_root).collect()
    }

    /// The call graph without recursive calls, heaviest first. The calls to a function that is no root add up to
    /// its total.
    pub fn edges(&self) -> Vec<Edge> {
        let mut ticks: FxHashMap<(u32, u32), u64> = FxHashMap::default();
        for (node, _) in self.nodes.iter().zip(self.recurs()).filter(|(node, recurs)| node.depth > 1 && !recurs) {
            *ticks.entry((self.nodes[node.parent as usize].frame, node.frame)).or_default() += node.total;
        }
        let mut edges: Vec<_> =
            ticks.into_iter().map(|((caller, callee), ticks)| Edge { caller, callee, ticks }).collect();
        edges.sort_unstable_by_key(|edge| (Reverse(edge.ticks), edge.caller, edge.callee));
        edges
    }

    /// Stacks in which a call to a function that is already on the stack goes back to its first place there, and
    /// which of them each node becomes.
    fn collapse(&self) -> (Vec<Link>, Vec<u32>) {
        let function = |frame: u32| self.frames[frame as usize].function;
        let (mut tree, mut moved) = (Tree::default(), vec![0; self.nodes.len()]);
        for ((id, node), recurs) in self.nodes.iter().enumerate().zip(self.recurs()).skip(1) {
            let mut parent = moved[node.parent as usize];
            if recurs {
                let callers = std::iter::successors(Some(parent), |&id| Some(tree.links[id as usize].parent));
                let mut callers = callers.take_while(|&id| id != 0).map(|id| tree.links[id as usize]);
                parent = callers.find(|it| function(it.frame) == function(node.frame)).map_or(parent, |it| it.parent);
            }
            moved[id] = tree.child(parent, node.frame);
        }
        (tree.into_links(), moved)
    }

    /// The same ticks on stacks that have each function once. Every call that remains did happen, and the frames
    /// keep their true totals.
    pub fn without_recursion(&self) -> Self {
        let (links, moved) = self.collapse();
        self.rebuilt(&links, &moved)
    }

    /// The tree of [`Self::without_recursion`], where a function that calls back to one of its callers keeps the
    /// ticks of that call in its total. So a node's total need not be the sum of those below it.
    pub fn pruned(&self) -> Self {
        let (links, moved) = self.collapse();
        let (mut totals, mut counted_until) = (vec![0; links.len()], vec![0; links.len()]);
        for ((node, id), &to) in self.nodes.iter().zip(0..).zip(&moved) {
            if id >= counted_until[to as usize] {
                totals[to as usize] += node.total;
                counted_until[to as usize] = node.end;
            }
        }
        let mut calls = Self::new(self.frames.clone(), &links, &totals, |frame| frame);
        calls.nodes.iter_mut().for_each(|node| (node.total, node.own) = (node.own, 0));
        for (node, &to) in self.nodes.iter().zip(&moved) {
            calls.nodes[calls.node_of[to as usize] as usize].own += node.own;
        }
        calls.node_of = self.node_of.iter().map(|&node| calls.node_of[moved[node as usize] as usize]).collect();
        calls
    }

    /// The same ticks with each stack turned round, so that innermost frames are the roots. Stacks are cut where
    /// fewer than `least` ticks share them, which keeps the result from growing with the square of their depth.
    pub fn reversed(&self, least: u64) -> Self {
        let (mut tree, mut moved) = (Tree::default(), vec![0; self.nodes.len()]);
        // Groups of stacks that agree so far: their place, and for each its leaf and the next node to take.
        let leaves = (1..self.nodes.len() as u32).filter(|&id| self.nodes[id as usize].own > 0);
        let mut groups = vec![(0, leaves.map(|id| (id, id)).collect::<Vec<_>>())];
        while let Some((place, mut stacks)) = groups.pop() {
            let frame = |&(_, next): &(u32, u32)| self.nodes[next as usize].frame;
            stacks.iter().for_each(|&(leaf, _)| moved[leaf as usize] = place);
            stacks.retain(|&(_, next)| next != 0);
            stacks.sort_unstable_by_key(frame);
            for alike in stacks.chunk_by(|one, other| frame(one) == frame(other)) {
                if place == 0 || alike.iter().map(|&(leaf, _)| self.nodes[leaf as usize].own).sum::<u64>() >= least {
                    let callers = alike.iter().map(|&(leaf, next)| (leaf, self.nodes[next as usize].parent));
                    groups.push((tree.child(place, frame(&alike[0])), callers.collect()));
                }
            }
        }
        self.rebuilt(&tree.into_links(), &moved)
    }

    /// Calls in which each node's own ticks have moved to a stack of `links`.
    fn rebuilt(&self, links: &[Link], moved: &[u32]) -> Self {
        let mut ticks = vec![0; links.len()];
        for (node, &to) in self.nodes.iter().zip(moved) {
            ticks[to as usize] += node.own;
        }
        let mut calls = Self::new(self.frames.clone(), links, &ticks, |frame| frame);
        calls.node_of = self.node_of.iter().map(|&node| calls.node_of[moved[node as usize] as usize]).collect();
        calls
    }
}
