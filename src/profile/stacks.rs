//! The stacks that a profile shows, and the rules for building one frame by frame.

use rustc_hash::FxHashMap;

use super::frames::{Frames, Origin};
use super::tree::Tree;
use super::view::View;

/// What a frame is, as far as hiding it goes.
#[derive(Clone, Copy)]
pub(super) enum Class {
    /// The modeller's code, in any language.
    Users {
        native: bool,
    },
    /// Other Python, or a label.
    Other,
    Native,
    Interpreter,
    /// Says that the stack is not whole, so every view has it.
    Warning,
}

/// A frame, ready to be put on stacks.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    site: u32,
    shown: bool,
    focused: bool,
    ignored: bool,
}

/// A shown stack, and what the filters found on the way to it.
#[derive(Clone, Copy, Default)]
pub(super) struct Built {
    pub stack: u32,
    focused: bool,
    ignored: bool,
}

impl Built {
    pub fn passes(self, view: &View) -> bool {
        !self.ignored && (self.focused || view.filter.focus.is_empty())
    }
}

#[derive(Default)]
pub(super) struct Stacks {
    pub frames: Frames,
    pub tree: Tree,
    /// The copy of a stack below a thread's or a process's root.
    grafts: FxHashMap<(u32, u32), u32>,
}

impl Stacks {
    pub fn piece(&self, view: &View, site: u32, class: Class) -> Piece {
        let shown = match class {
            Class::Users { native } => !(native && view.no_native),
            Class::Other => !view.user_code,
            Class::Native => !view.user_code && !view.no_native,
            Class::Interpreter => view.all_frames,
            Class::Warning => true,
        };
        // Filters see what `--no-native` and `--user-code` hide, so that those options never change what counts.
        let seen = view.all_frames || !matches!(class, Class::Interpreter);
        let matches = |patterns| seen && self.frames.matches(site, view.lines, patterns);
        Piece { site, shown, focused: matches(&view.filter.focus), ignored: matches(&view.filter.ignore) }
    }

    pub fn plain(&mut self, view: &View, name: &str, origin: Origin, class: Class) -> Piece {
        let site = self.frames.plain(name, origin);
        self.piece(view, site, class)
    }

    pub fn push(&mut self, onto: Built, piece: Piece) -> Built {
        Built {
            stack: if piece.shown { self.tree.child(onto.stack, piece.site) } else { onto.stack },
            focused: onto.focused || piece.focused,
            ignored: onto.ignored || piece.ignored,
        }
    }

    /// `stack` with one more frame, which is no code.
    pub fn marker(&mut self, stack: u32, name: &str) -> u32 {
        let site = self.frames.plain(name, Origin::Marker);
        self.tree.child(stack, site)
    }

    /// What stands for a stack whose frames are all hidden, so that its ticks stay in the total.
    pub fn all_hidden(&mut self, view: &View) -> u32 {
        let name = match view {
            View { user_code: true, .. } => "[no user code]",
            View { no_native: true, .. } => "[no Python frames]",
            _ => "[interpreter]",
        };
        self.marker(0, name)
    }

    /// The frames of `stack` below those of `root`.
    pub fn graft(&mut self, root: u32, stack: u32) -> u32 {
        let (mut missing, mut next) = (Vec::new(), stack);
        let mut grafted = loop {
            match self.grafts.get(&(root, next)) {
                Some(&known) => break known,
                None if next == 0 => break root,
                None => missing.push(next),
            }
            next = self.tree.links[next as usize].parent;
        };
        for stack in missing.into_iter().rev() {
            grafted = self.tree.child(grafted, self.tree.links[stack as usize].frame);
            self.grafts.insert((root, stack), grafted);
        }
        grafted
    }
}
