//! The language in which rules name a value: a small part of Python's expressions, none of which runs any code.

use std::str::FromStr;

/// Far above any real path, and low enough that parsing and evaluating cannot exhaust the stack.
const MAX_TOKENS: usize = 200;

/// A way from a frame's variables to a value.
#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    /// A variable.
    Name(String),
    /// A whole number.
    Number(i64),
    /// Text in single quotes.
    Text(String),
    /// `object.name`, an attribute that the instance itself holds, or one of a class.
    Attribute(Box<Expression>, String),
    /// `sequence[index]`, `mapping['key']` or `mapping[object]`.
    Item(Box<Expression>, Box<Expression>),
    /// `number + 1`.
    Plus(Box<Expression>, i64),
    /// `left is right`.
    Is(Box<Expression>, Box<Expression>),
    /// `not test`. What cannot be read counts as false.
    Not(Box<Expression>),
    /// `first or second`: the first that can be read.
    Or(Box<Expression>, Box<Expression>),
    /// `then if test else otherwise`, held in that order.
    If(Box<[Expression; 3]>),
    /// A built-in function with its arguments.
    Call(Builtin, Vec<Expression>),
}

impl Expression {
    pub(super) fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

/// The functions that an [`Expression`] can use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    /// `len(container)`.
    Len,
    /// `str(value)`: the value if it is a string, else empty text.
    Str,
    /// `isinstance(value, 'module.Class')`.
    IsInstance,
    /// `key(mapping, value)`: the key under which the mapping holds that very object.
    Key,
    /// `keys(mapping)`, to be indexed.
    Keys,
    /// `without(mapping, 'key', ...)`: the mapping as text, less those keys.
    Without,
    /// `argument()`: the first argument of the function that this one is calling.
    Argument,
    /// `position()`: how many items the caller's list comprehension has made so far.
    Position,
}

impl Builtin {
    /// The function, and the least and most arguments that it takes.
    fn named(name: &str) -> Option<(Self, usize, usize)> {
        Some(match name {
            "len" => (Self::Len, 1, 1),
            "str" => (Self::Str, 1, 1),
            "isinstance" => (Self::IsInstance, 2, 2),
            "key" => (Self::Key, 2, 2),
            "keys" => (Self::Keys, 1, 1),
            "without" => (Self::Without, 1, MAX_TOKENS),
            "argument" => (Self::Argument, 0, 0),
            "position" => (Self::Position, 0, 0),
            _ => return None,
        })
    }
}

/// Why some text is no [`Expression`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SyntaxError(String);

type Parsed = Result<Expression, SyntaxError>;

impl FromStr for Expression {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Parsed {
        let mut parser = Parser { rest: text.trim(), taken: 0 };
        let expression = parser.conditional()?;
        if parser.rest.is_empty() { Ok(expression) } else { Err(parser.expected("the end")) }
    }
}

struct Parser<'a> {
    rest: &'a str,
    taken: usize,
}

impl<'a> Parser<'a> {
    /// The next word, quoted text or single character; empty at the end.
    fn peek(&self) -> &'a str {
        let in_word = |c: char| c.is_alphanumeric() || c == '_';
        let length = match self.rest.chars().next() {
            None => 0,
            Some('\'') => self.rest[1..].find('\'').map_or(1, |end| end + 2),
            Some(c) if in_word(c) => self.rest.find(|c| !in_word(c)).unwrap_or(self.rest.len()),
            Some(c) => c.len_utf8(),
        };
        &self.rest[..length]
    }

    fn take(&mut self) -> &'a str {
        let token = self.peek();
        self.rest = self.rest[token.len()..].trim_start();
        self.taken += 1;
        token
    }

    fn accept(&mut self, token: &str) -> bool {
        self.peek() == token && !self.take().is_empty()
    }

    fn require(&mut self, token: &str) -> Result<(), SyntaxError> {
        if self.accept(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    fn expected(&self, what: &str) -> SyntaxError {
        SyntaxError(match self.peek() {
            "" => format!("expected {what}, but the expression ends"),
            token => format!("expected {what}, found `{token}`"),
        })
    }

    fn within_limit(&self) -> Result<(), SyntaxError> {
        if self.taken < MAX_TOKENS {
            return Ok(());
        }
        Err(SyntaxError(format!("an expression may have at most {MAX_TOKENS} parts")))
    }

    fn conditional(&mut self) -> Parsed {
        let then = self.alternatives()?;
        if !self.accept("if") {
            return Ok(then);
        }
        let test = self.alternatives()?;
        self.require("else")?;
        Ok(Expression::If(Box::new([then, test, self.conditional()?])))
    }

    fn alternatives(&mut self) -> Parsed {
        let first = self.test()?;
        Ok(if self.accept("or") { Expression::Or(first.into(), self.alternatives()?.into()) } else { first })
    }

    fn test(&mut self) -> Parsed {
        self.within_limit()?;
        if self.accept("not") {
            return Ok(Expression::Not(self.test()?.into()));
        }
        let left = self.sum()?;
        Ok(if self.accept("is") { Expression::Is(left.into(), self.sum()?.into()) } else { left })
    }

    fn sum(&mut self) -> Parsed {
        let path = self.path()?;
        let sign = match self.peek() {
            "+" => 1,
            "-" => -1,
            _ => return Ok(path),
        };
        self.take();
        let amount: i64 = self.peek().parse().map_err(|_| self.expected("a whole number"))?;
        self.take();
        Ok(Expression::Plus(path.into(), sign * amount))
    }

    fn path(&mut self) -> Parsed {
        let mut path = self.atom()?;
        loop {
            self.within_limit()?;
            if self.accept(".") {
                path = Expression::Attribute(path.into(), self.name("an attribute's name")?.to_owned());
            } else if self.accept("[") {
                path = Expression::Item(path.into(), self.conditional()?.into());
                self.require("]")?;
            } else {
                return Ok(path);
            }
        }
    }

    fn name(&mut self, what: &str) -> Result<&'a str, SyntaxError> {
        let is_name = self.peek().starts_with(|c: char| c.is_alphabetic() || c == '_');
        if is_name { Ok(self.take()) } else { Err(self.expected(what)) }
    }

    fn atom(&mut self) -> Parsed {
        if let Ok(number) = self.peek().parse() {
            self.take();
            return Ok(Expression::Number(number));
        }
        if let Some(text) = self.peek().strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
            self.take();
            return Ok(Expression::Text(text.to_owned()));
        }
        let name = self.name("a variable, a number or text in single quotes")?;
        if !self.accept("(") {
            return Ok(Expression::Name(name.to_owned()));
        }
        let (function, least, most) = Builtin::named(name).ok_or_else(|| {
            let known = "len, str, isinstance, key, keys, without, argument and position";
            SyntaxError(format!(
                "`{name}` cannot be called: the target's code is never run, and there are only {known}"
            ))
        })?;
        let mut arguments = Vec::new();
        while !self.accept(")") {
            if !arguments.is_empty() && !self.accept(",") {
                return Err(self.expected("`,` or `)`"));
            }
            arguments.push(self.conditional()?);
        }
        if !(least..=most).contains(&arguments.len()) {
            return Err(SyntaxError(format!("`{name}` takes {least} argument(s), not {}", arguments.len())));
        }
        Ok(Expression::Call(function, arguments))
    }
}
