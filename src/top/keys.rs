//! What each key does.

use anyhow::Result;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::app::{App, Place, Prompt};
use super::save;
use super::sheet::{Line, Opens};
use super::tabs::Tab;
use crate::profile::{Origin, View, Who};

/// How far one key scrolls sideways.
const SIDEWAYS: usize = 8;

/// What a key leaves for the main loop to do.
pub enum Then {
    Nothing,
    Quit,
    Suspend,
    Redraw,
    /// Something that takes a while on a long recording, so that the screen says this first.
    Work(&'static str, Job),
}

type Job = Box<dyn FnOnce(&mut App) -> Result<()>>;

fn work(doing: &'static str, job: impl FnOnce(&mut App) -> Result<()> + 'static) -> Then {
    Then::Work(doing, Box::new(job))
}

/// Reads the samples again with a change to the view.
fn with_view(change: impl FnOnce(&mut View) + 'static) -> Then {
    work("reading", |app| {
        change(&mut app.tally.choice.view);
        app.tally.reload()
    })
}

impl App {
    pub fn press(&mut self, key: KeyEvent) -> Then {
        self.message = None;
        let page = self.room.1.saturating_sub(2).max(1) as isize;
        match key.code {
            KeyCode::Char(letter) if key.modifiers.contains(KeyModifiers::CONTROL) => return self.control(letter),
            _ if self.help => self.help = false,
            KeyCode::Up => self.move_by(-1),
            KeyCode::Down => self.move_by(1),
            code if self.prompt != Prompt::None => return self.type_in(code),
            KeyCode::Char('k') => self.move_by(-1),
            KeyCode::Char('j') => self.move_by(1),
            KeyCode::PageUp => self.move_by(-page),
            KeyCode::PageDown => self.move_by(page),
            KeyCode::Home | KeyCode::Char('g') => {
                self.move_by(isize::MIN);
                let place = self.place();
                (place.follows, place.first, place.left) = (None, 0, 0);
            }
            KeyCode::End | KeyCode::Char('G') => self.move_by(isize::MAX),
            KeyCode::Left => self.place().left = self.place().left.saturating_sub(SIDEWAYS),
            KeyCode::Right => self.place().left += SIDEWAYS,
            KeyCode::Tab => self.turn_by(1),
            KeyCode::BackTab => self.turn_by(self.tabs().len() - 1),
            KeyCode::Char(digit @ '1'..='9') => self.turn_to(digit as usize - '1' as usize),
            KeyCode::Enter => return self.enter(),
            KeyCode::Esc | KeyCode::Backspace => return self.back(),
            KeyCode::F(1) | KeyCode::Char('?' | 'h') => self.help = true,
            KeyCode::Char(letter) => return self.command(letter),
            _ => {}
        }
        Then::Nothing
    }

    fn control(&mut self, letter: char) -> Then {
        match letter {
            'z' => return Then::Suspend,
            'l' => return Then::Redraw,
            'u' => self.edit(String::clear),
            'h' => self.edit(|text| _ = text.pop()),
            _ => {}
        }
        Then::Nothing
    }

    fn command(&mut self, letter: char) -> Then {
        match letter {
            'q' => return Then::Quit,
            '/' => self.prompt = Prompt::Search,
            'w' => self.prompt = Prompt::Save(save::offer("")),
            's' => self.sort_by_next(),
            'S' => {
                self.place().order.reversed ^= true;
                self.start_at_top();
            }
            ' ' => {
                if let Some((key, Opens::Branch(_, Some(open)))) = self.selected().map(|it| (it.key, it.opens)) {
                    self.opened.insert(key, !open);
                    self.place().follows = Some(key);
                    self.rebuild();
                }
            }
            'l' => {
                self.tally.choice.view.lines ^= true;
                self.rebuild();
            }
            'u' => return with_view(|view| view.user_code ^= true),
            'c' => return with_view(|view| view.collapse_recursion ^= true),
            'i' => return with_view(|view| view.who = if view.who == Who::All { Who::Working } else { Who::All }),
            't' | 'p' | 'r' => return self.in_time(letter),
            _ => {}
        }
        Then::Nothing
    }

    fn in_time(&mut self, letter: char) -> Then {
        match letter {
            't' if self.tally.profile.rate_hz().is_none() && !self.tally.choice.recent => {
                self.message = Some("these samples have no times".into());
            }
            't' => {
                self.tally.choice.recent ^= true;
                return work("reading", |app| app.tally.reload());
            }
            _ if !self.tally.is_live() && !self.tally.is_paused() => self.message = Some("sampling has ended".into()),
            'p' => return work("reading", |app| app.tally.toggle_pause()),
            _ => return work("reading", |app| app.tally.reset()),
        }
        Then::Nothing
    }

    fn type_in(&mut self, code: KeyCode) -> Then {
        match (code, &mut self.prompt) {
            (KeyCode::Char(letter), _) => self.edit(|text| text.push(letter)),
            (KeyCode::Backspace, _) => self.edit(|text| _ = text.pop()),
            (KeyCode::Tab, Prompt::Save(name)) => *name = save::offer(name),
            (KeyCode::Enter, Prompt::Save(name)) => {
                let name = name.trim().to_owned();
                self.prompt = Prompt::None;
                return work("writing", move |app| {
                    let saved = save::save(&app.tally, &app.style, &name);
                    app.message = Some(saved.map_or_else(|error| format!("{error:#}"), |()| format!("wrote {name}")));
                    Ok(())
                });
            }
            (KeyCode::Enter, _) => self.prompt = Prompt::None,
            (KeyCode::Esc, _) => {
                self.edit(String::clear);
                self.prompt = Prompt::None;
            }
            _ => {}
        }
        Then::Nothing
    }

    fn edit(&mut self, change: impl FnOnce(&mut String)) {
        match &mut self.prompt {
            Prompt::None => {}
            Prompt::Save(name) => change(name),
            Prompt::Search => {
                change(&mut self.place().search);
                self.start_at_top();
                // In the tree, the rows above the first match only lead to it.
                let matches = |at: &usize| self.sheet.item(*at).is_some_and(|it| self.sheet.finds(&it.row.name));
                if let Some(line) = (0..self.sheet.lines.len()).find(matches).filter(|_| self.sheet.is_searched()) {
                    let cursor = self.place().cursor;
                    self.move_by(line as isize - cursor as isize);
                }
            }
        }
    }

    fn start_at_top(&mut self) {
        let place = self.place();
        (place.cursor, place.follows, place.first) = (0, None, 0);
        self.rebuild();
    }

    fn sort_by_next(&mut self) {
        let cursor = self.place().cursor;
        let table = if let Some(Line::Item(table, _)) = self.sheet.lines.get(cursor) { *table } else { 0 };
        let Some(columns) = self.sheet.headings.get(table).map(|heading| heading.columns.len()) else { return };
        let order = &mut self.place().order;
        // A table comes sorted by its first column, or in an order of its own, to which this returns after the names.
        let next = order.column.map_or(1, |column| column + 1);
        (order.column, order.reversed) = ((next <= columns).then_some(next), false);
        self.start_at_top();
    }

    fn turn_by(&mut self, count: usize) {
        let tabs = self.tabs();
        self.turn_to((tabs.iter().position(|tab| *tab == self.tab()).unwrap_or(0) + count) % tabs.len());
    }

    fn turn_to(&mut self, index: usize) {
        if let Some(&tab) = self.tabs().get(index) {
            self.chosen = Some(tab);
            self.trail.clear();
            self.rebuild();
        }
    }

    fn enter(&mut self) -> Then {
        let Some((opens, name)) = self.selected().map(|item| (item.opens, item.row.name.clone())) else {
            return Then::Nothing;
        };
        let frames = || self.calls(false).frames.iter();
        let function = match opens {
            Opens::Nothing => None,
            Opens::Function(function) | Opens::Branch(function, _) => frames().find(|it| it.function == function),
            Opens::Label => {
                let labels = frames().filter(|frame| frame.origin == Origin::Label);
                let names = |text: &str| text == name || text.strip_prefix(&name).is_some_and(|it| it.starts_with('.'));
                labels.filter(|it| it.text.split_once("] ").is_some_and(|it| names(it.1))).max_by_key(|it| it.total)
            }
            Opens::Process(_) | Opens::Thread(_) => return self.show_only(name, opens),
        };
        if let Some(text) = function.map(|frame| frame.text.clone()) {
            self.chosen = Some(self.tab());
            if self.trail.last().is_none_or(|(shown, _)| *shown != text) {
                self.trail.push((text, Place::default()));
            }
            self.rebuild();
        } else if opens == Opens::Label {
            self.message = Some("no frame is named after this row: look in Functions or Tree".into());
        }
        Then::Nothing
    }

    fn show_only(&mut self, title: String, what: Opens) -> Then {
        let before = self.only.take().map_or_else(|| self.tally.choice.view.filter.clone(), |(_, before)| before);
        let mut filter = before.clone();
        if let Opens::Process(index) = what {
            let process = &self.tally.profile.processes()[index as usize];
            match process.rank.map(u64::from) {
                Some(rank) => filter.ranks = vec![rank..=rank],
                None => filter.pids = vec![process.pid],
            }
        } else if let Opens::Thread(tid) = what {
            filter.threads = vec![tid.to_string()];
        }
        (self.only, self.chosen) = (Some((title, before)), Some(Tab::Functions));
        with_view(|view| view.filter = filter)
    }

    fn back(&mut self) -> Then {
        if !self.place().search.is_empty() {
            self.place().search.clear();
        } else if self.trail.pop().is_none()
            && let Some((_, filter)) = self.only.take()
        {
            return with_view(|view| view.filter = filter);
        }
        self.rebuild();
        Then::Nothing
    }
}
