//! The screen: a header, the tabs, the sheet and a line of keys.

use std::sync::LazyLock;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Block, Clear, Padding, Paragraph};

use super::app::{App, Place, Prompt};
use super::sheet::{self, Heading, Item, Opens, Order, Sheet};
use super::tabs::{HELP, Tab};
use crate::model::results::{Model, figure};
use crate::profile::names::inert;
use crate::profile::{Origin, Who};

/// Columns of figures give way until names have this many columns.
const NAME_ROOM: usize = 30;
/// How many models get a line in the header.
const MODELS: usize = 2;
const BAR: usize = 10;
/// From this width on there is room for bars.
const WIDE: usize = 100;

/// One of the terminal's own colours, which suit its background. `NO_COLOR` leaves only bold and reversed text.
fn tint(colour: Color) -> Style {
    static PLAIN: LazyLock<bool> = LazyLock::new(|| std::env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty()));
    if *PLAIN { Style::new() } else { Style::new().fg(colour) }
}

fn origin_style(origin: Option<Origin>) -> Style {
    match origin {
        Some(Origin::Label) => tint(Color::Magenta),
        Some(Origin::User) => tint(Color::Yellow).bold(),
        Some(Origin::Framework) => tint(Color::Green),
        Some(Origin::Native) => tint(Color::Cyan),
        _ => Style::new(),
    }
}

pub fn draw(app: &mut App, frame: &mut Frame) {
    let mut header = header(app);
    header.truncate((usize::from(frame.area().height) / 4).max(1));
    let heights = [Constraint::Length(header.len() as u16), Constraint::Length(1), Constraint::Fill(1), 1.into()];
    let [top, tabs, body, bottom] = Layout::vertical(heights).areas(frame.area());
    let room = (usize::from(body.width), usize::from(body.height));
    if std::mem::replace(&mut app.room, room).0 != room.0 {
        app.rebuild();
    }
    frame.render_widget(Text::from(header), top);
    frame.render_widget(tab_bar(app), tabs);
    let mut place = app.place().clone();
    draw_sheet(&app.sheet, &mut place, body, frame);
    *app.place() = place;
    draw_footer(app, bottom, frame);
    if app.help {
        draw_help(frame);
    }
}

fn header(app: &App) -> Vec<Line<'static>> {
    let (tally, profile, view) = (&app.tally, &app.tally.profile, &app.tally.choice.view);
    let state = match (tally.is_paused(), tally.is_live(), tally.is_own()) {
        (true, ..) => Span::styled(" paused ", tint(Color::Yellow).reversed()),
        (_, true, _) => Span::styled(" live ", tint(Color::Green).reversed()),
        (.., true) => Span::styled(" ended ", tint(Color::Red).reversed()),
        _ => " recorded ".reversed(),
    };
    let period = match (tally.choice.recent, tally.was_reset()) {
        (true, _) => format!("last {}", humantime::format_duration(tally.choice.window)),
        (_, true) => "since reset".into(),
        _ => "everything".into(),
    };
    let modes = [
        (view.lines, "lines"),
        (view.user_code, "your code"),
        (view.collapse_recursion, "recursion collapsed"),
        (view.who == Who::All, "with idle threads"),
    ];
    let filters = app.only.as_ref().map_or(&view.filter, |(_, before)| before).names();
    let modes = modes.iter().filter(|mode| mode.0).map(|mode| mode.1).chain(filters).map(String::from);
    let only = app.only.as_ref().map(|(title, _)| format!("only {title}"));
    let modes = Vec::from_iter(std::iter::once(period).chain(only).chain(modes)).join(", ");
    let subject = profile.subject();
    let achieved = tally.achieved_hz().map_or(String::new(), |rate| format!("; {rate:.0} Hz achieved"));
    let mut lines = vec![
        Line::from(vec![state, format!(" {subject}").bold(), format!("  {modes}").into()]),
        Line::from(format!("{}{achieved}", profile.headline())),
    ];
    lines.extend(app.models.iter().take(MODELS).map(model_line));
    lines.extend(app.mpi.iter().filter_map(|mpi| mpi.sentences.first()).map(|it| Line::from(it.clone())));
    if let Some(notice) = profile.notices().last() {
        lines.push(Line::styled(format!("note: {notice}"), tint(Color::Yellow)));
    }
    lines
}

/// Where a model is now.
fn model_line(model: &Model) -> Line<'static> {
    let time = |time: f64| if time.fract() == 0.0 { time.to_string() } else { figure(time) };
    let gc = (model.profiled_wall_s > 0.0).then(|| format!("{:.0}%", 100.0 * model.gc_s / model.profiled_wall_s));
    let facts = [
        ("", (model.runs > 1).then(|| model.runs.to_string()), " runs"),
        ("step ", model.last_step.map(|step| step.to_string()), ""),
        ("time ", model.time_last.map(time), ""),
        ("", model.steps_per_s.map(figure), " steps/s"),
        ("", model.agents_last.map(|agents| agents.to_string()), " agents"),
        ("GC ", gc, ""),
    ];
    let mut line = Line::from(Span::styled(model.model.clone(), tint(Color::Magenta).bold()));
    for (before, value, after) in facts {
        line.extend(value.into_iter().flat_map(|value| [format!("  {before}").into(), value.bold(), after.into()]));
    }
    line
}

fn tab_bar(app: &App) -> Line<'static> {
    let tab = |(index, tab): (usize, Tab)| {
        let text = format!(" {} {} ", index + 1, tab.name());
        Span::styled(text, if tab == app.tab() { tint(Color::Cyan).reversed().bold() } else { Style::new() })
    };
    Line::from_iter(app.tabs().into_iter().enumerate().map(tab))
}

fn draw_sheet(sheet: &Sheet, place: &mut Place, area: Rect, frame: &mut Frame) {
    let (width, height) = (usize::from(area.width), usize::from(area.height));
    // The first line on the screen may be covered by its table's heading, so the selection stays below it.
    place.first = place.first.min(place.cursor.saturating_sub(1)).max((place.cursor + 1).saturating_sub(height));
    place.first = place.first.min(sheet.lines.len().saturating_sub(height));
    let mut rows = Vec::new();
    for (at, line) in sheet.lines.iter().enumerate().skip(place.first).take(height) {
        let covered = at == place.first && at != place.cursor;
        let (figures, name) = match line {
            sheet::Line::Text(text) => (Line::default(), Line::from(text.as_str())),
            sheet::Line::Title(text) => (Line::default(), Line::from(text.as_str().bold())),
            sheet::Line::Item(table, item) if !covered => item_line(&sheet.headings[*table], place, item, width),
            sheet::Line::Item(table, _) | sheet::Line::Heading(table) => {
                (heading_line(&sheet.headings[*table], sheet.order, width), Line::default())
            }
        };
        rows.push((at, figures, name));
    }
    // Scrolling stops where every name is whole.
    let overflow = |(at, figures, name): &(usize, Line, Line)| {
        let whole = sheet.item(*at).map_or(0, |item| item.row.depth * 2 + 2 + Span::raw(&item.row.name).width());
        (figures.width() + name.width().max(whole)).saturating_sub(width)
    };
    place.left = place.left.min(rows.iter().map(overflow).max().unwrap_or(0));
    for ((at, figures, name), row) in rows.into_iter().zip(area.rows()) {
        let [left, right] =
            Layout::horizontal([Constraint::Length(figures.width() as u16), Constraint::Fill(1)]).areas(row);
        let left_by = if sheet.item(at).is_some() || name.width() > width { place.left } else { 0 };
        let is_cut = name.width().saturating_sub(left_by) > usize::from(right.width);
        frame.render_widget(figures, left);
        frame.render_widget(Paragraph::new(name).scroll((0, left_by.min(u16::MAX.into()) as u16)), right);
        if is_cut {
            frame.render_widget("…", Rect { x: row.right().saturating_sub(1), width: 1, ..row });
        }
        if at == place.cursor && sheet.lines.len() > 1 {
            frame.buffer_mut().set_style(row, Style::new().fg(Color::Reset).reversed());
        }
    }
}

/// The columns that fit, with their widths. The one that sorts is always among them.
fn fitting(heading: &Heading, order: Order, width: usize) -> Vec<(usize, usize)> {
    let mut columns: Vec<_> = heading.columns.iter().map(|column| column.1 + 1).enumerate().collect();
    while columns.len() > 1 && columns.iter().map(|column| column.1 + 1).sum::<usize>() + NAME_ROOM > width {
        let last = columns.iter().rposition(|column| Some(column.0) != order.column);
        columns.remove(last.unwrap_or(0));
    }
    columns
}

fn has_bars(heading: &Heading, width: usize) -> bool {
    heading.has_shares && width >= WIDE.max(heading.columns.iter().map(|it| it.1 + 2).sum::<usize>() + BAR + 50)
}

fn heading_line(heading: &Heading, order: Order, width: usize) -> Line<'static> {
    let arrow = |at: usize| match (order.column.or(order.reversed.then_some(0)) == Some(at), order.reversed) {
        (false, _) => ' ',
        (true, false) => '↓',
        (true, true) => '↑',
    };
    let cell = |(at, width): (usize, usize)| format!("{:>width$}{}", heading.columns[at].0, arrow(at));
    let mut text: String = fitting(heading, order, width).into_iter().map(cell).collect();
    let bars = if has_bars(heading, width) { BAR + 1 } else { 0 };
    text += &format!("{:bars$} {}{}", "", heading.subject, arrow(heading.columns.len()));
    Line::from(format!("{text:width$}").bold().underlined())
}

/// A row's figures, and its name.
fn item_line<'a>(heading: &Heading, place: &Place, item: &'a Item, width: usize) -> (Line<'a>, Line<'a>) {
    let cell = |(at, width): (usize, usize)| Span::raw(format!("{:>width$} ", item.row.figures[at]));
    let mut figures = Line::from_iter(fitting(heading, place.order, width).into_iter().map(cell));
    if has_bars(heading, width) {
        figures.push_span(Span::styled(format!(" {:BAR$}", bar(item.row.share.unwrap_or(0.0))), tint(Color::Blue)));
    }
    figures.push_span(" ");
    let mark = match item.opens {
        Opens::Branch(_, Some(true)) => "▾ ",
        Opens::Branch(_, Some(false)) => "▸ ",
        Opens::Branch(_, None) => "· ",
        _ => "",
    };
    let indent = Span::raw(" ".repeat(item.row.depth * heading.indent) + mark);
    let (text, style) = (item.row.name.as_str(), origin_style(item.origin));
    let has_file = item.origin.is_some_and(|origin| !matches!(origin, Origin::Label | Origin::Marker));
    let (name, file) = text.split_at(text.rfind(" (").filter(|_| has_file).unwrap_or(text.len()));
    let mut line = Line::from(vec![indent, Span::styled(name, style), file.dim()]);
    // The file's own name and the line say more than its folders.
    if let Some((_, base)) = file.rsplit_once('/').filter(|_| figures.width() + line.width() > width + place.left) {
        line.spans[2] = format!(" (…/{base}").dim();
    }
    (figures, line)
}

fn bar(share: f64) -> String {
    let eighths = (share.clamp(0.0, 1.0) * (8 * BAR) as f64).round() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

fn draw_footer(app: &mut App, area: Rect, frame: &mut Frame) {
    let Place { search, cursor, .. } = app.place().clone();
    let (question, answer, hint) = match (&app.prompt, &app.message) {
        (Prompt::Search, _) => ("search: ", &search, ""),
        (Prompt::Save(name), _) => ("write: ", name, "   Tab: another format, Esc: cancel"),
        (Prompt::None, Some(message)) => return frame.render_widget(inert(message).bold(), area),
        (Prompt::None, None) => return frame.render_widget(keys(app, &search, cursor, area.width.into()), area),
    };
    let mut line = Line::from(vec![question.bold(), inert(answer).into()]);
    let hidden = (line.width() + 1).saturating_sub(area.width.into());
    frame.set_cursor_position((area.x + (line.width() - hidden.min(line.width())) as u16, area.y));
    line.push_span(hint.dim());
    frame.render_widget(Paragraph::new(line).scroll((0, hidden as u16)), area);
}

/// The keys that matter most here, as many as fit.
fn keys(app: &App, search: &str, cursor: usize, width: usize) -> Line<'static> {
    let (opens, live) = (app.sheet.item(cursor).map(|item| item.opens), app.tally.is_live() || app.tally.is_paused());
    let searching = format!("end search for \"{}\"", inert(search));
    let keys = [
        (true, "?", "help"),
        (true, "q", "quit"),
        (!search.is_empty(), "Esc", &searching),
        (search.is_empty() && (!app.trail.is_empty() || app.only.is_some()), "Esc", "back"),
        (matches!(opens, Some(Opens::Branch(..))), "Space", "fold"),
        (matches!(opens, Some(Opens::Branch(..) | Opens::Function(_) | Opens::Label)), "Enter", "callers"),
        (matches!(opens, Some(Opens::Process(_) | Opens::Thread(_))), "Enter", "only this"),
        (true, "/", "search"),
        (true, "s", "sort"),
        (true, "l", "lines"),
        (true, "w", "write"),
        (live, "p", if app.tally.is_paused() { "go on" } else { "pause" }),
        (true, "t", if app.tally.choice.recent { "everything" } else { "recent" }),
        (live, "r", "reset"),
        (true, "u", "your code"),
    ];
    let mut line = Line::default();
    for (_, key, words) in keys.into_iter().filter(|key| key.0) {
        if line.width() + key.len() + 1 + words.len() <= width {
            line.extend([Span::styled(key, tint(Color::Cyan).bold()), format!(" {words}  ").into()]);
        }
    }
    line
}

fn draw_help(frame: &mut Frame) {
    let line = |&(key, words): &(&str, &'static str)| Line::from(vec![format!("{key:10}").bold(), words.into()]);
    let text = Text::from_iter(HELP.iter().map(line));
    let size = [text.width() + 4, text.height() + 2].map(|length| Constraint::Length(length as u16));
    let area = frame.area().centered(size[0], size[1]);
    let block = Block::bordered().title(" Keys ").padding(Padding::horizontal(1));
    frame.render_widget(Clear, area);
    frame.render_widget(Paragraph::new(text).block(block), area);
}
