//! Objects as short text, for the names of methods, reporters and parameter points.

use std::sync::Arc;

use super::objects::{Number, Objects, Shape};

const MOST_CHARACTERS: usize = 200;
const MOST_FIELDS: usize = 24;
const MOST_ITEMS: usize = 8;
/// How many levels of containers are spelled out.
const DEPTH: u32 = 2;

impl Objects<'_> {
    /// `object` as text. A dict or an instance reads `key=value, ...`, without the keys in `omitted`.
    pub fn describe(&mut self, object: u64, omitted: &[&str]) -> Option<Arc<str>> {
        let text: Arc<str> = match self.class_of(object)?.shape {
            Shape::Str => self.string(object)?,
            Shape::Dict | Shape::Other => self.fields(object, omitted, DEPTH)?.into(),
            _ => self.value(object, DEPTH)?.into(),
        };
        Some(match text.char_indices().nth(MOST_CHARACTERS) {
            Some((end, _)) => format!("{}…", &text[..end]).into(),
            None => text,
        })
    }

    fn fields(&mut self, object: u64, omitted: &[&str], depth: u32) -> Option<String> {
        self.is_alive(object).then_some(())?;
        let named: Vec<(Arc<str>, u64)> = match self.entries(object) {
            Some(entries) => {
                let named = entries.iter().take(MOST_FIELDS).map(|it| Some((self.value(it.key, 0)?.into(), it.value)));
                named.collect::<Option<_>>()?
            }
            None => {
                let attributes = self.attributes(object)?;
                let public = attributes.iter().filter(|it| !it.name.starts_with('_'));
                public.take(MOST_FIELDS).map(|it| (it.name.clone(), it.value)).collect()
            }
        };
        let kept = named.iter().filter(|(name, _)| !omitted.contains(&&**name));
        let fields = kept.map(|(name, value)| Some(format!("{name}={}", self.value(*value, depth - 1)?)));
        Some(fields.collect::<Option<Vec<_>>>()?.join(", "))
    }

    fn value(&mut self, object: u64, depth: u32) -> Option<String> {
        let class = self.class_of(object).filter(|_| self.is_alive(object))?;
        Some(match class.shape {
            Shape::None => "None".into(),
            Shape::Str => self.string(object)?.to_string(),
            Shape::Type => self.class_name(object)?,
            Shape::Function => self.string(self.field(object, self.offsets.function_name)?)?.to_string(),
            Shape::Method if depth > 0 => self.value(self.field(object, self.offsets.body)?, 0)?,
            Shape::Dict if depth > 0 => format!("{{{}}}", self.fields(object, &[], depth)?),
            Shape::Tuple | Shape::List if depth > 0 => {
                let items = self.items(object)?;
                let shown = items.iter().take(MOST_ITEMS).map(|&item| self.value(item, depth - 1));
                let shown = shown.collect::<Option<Vec<_>>>()?.join(", ");
                let more = if items.len() > MOST_ITEMS { ", …" } else { "" };
                if class.shape == Shape::List { format!("[{shown}{more}]") } else { format!("({shown}{more})") }
            }
            shape => match self.number(object, self.live) {
                Some(Number::Int(0)) if shape == Shape::Bool => "False".into(),
                Some(_) if shape == Shape::Bool => "True".into(),
                Some(Number::Int(value)) => value.to_string(),
                Some(Number::Float(value)) => format!("{value:?}"),
                None => format!("<{}>", class.name),
            },
        })
    }
}
