//! Records the fixtures, and reads what the report says of them.

use std::io::Write;
use std::path::Path;

use serde_json::Value;
use support::{Target, fixture};

pub use crate::sampling::harness::{Setup, python_engines, succeed};

/// The cheapest engine that whoever runs the tests may use.
pub fn automatic() -> Setup {
    Setup { privileged: true, ..Setup::user("auto") }
}

/// Starts a Python fixture, whose name and arguments are `words`.
pub fn start(setup: &Setup, python: &Path, words: &str) -> Target {
    let mut words = words.split(' ');
    let script = setup.public(&fixture(&format!("model/{}", words.next().unwrap())));
    Target::start(setup.command(python).arg(script).args(words))
}

/// Records a fixture that runs for ever, with the options in `options`.
pub fn attach(setup: &Setup, python: &Path, words: &str, options: &str) -> Vec<Model> {
    setup.record(&start(setup, python, words), options);
    models(setup, "")
}

/// Records a fixture that runs when it reads a line, until it prints one, which is given too.
pub fn watch(setup: &Setup, mut target: Target, options: &str) -> (Model, String) {
    let recorder = setup.attach(&target, options);
    // It is asleep before and after, which the profiler has to notice.
    let pause = || std::thread::sleep(std::time::Duration::from_millis(150));
    pause();
    writeln!(target.child.stdin.as_ref().unwrap()).unwrap();
    let line = target.line();
    pause();
    setup.interrupt(recorder);
    (only(models(setup, "")), line)
}

/// The last recording in a format, with more options.
pub fn report(setup: &Setup, words: &str) -> String {
    succeed(setup.spy(&format!("report run.mspy -f {words}")).output().unwrap())
}

/// The models of the last recording, under more options.
pub fn models(setup: &Setup, words: &str) -> Vec<Model> {
    let json: Value = serde_json::from_str(&report(setup, &format!("json {words}"))).unwrap();
    let text = format!("{setup}\n{}", report(setup, &format!("model {words}")));
    json["models"].as_array().unwrap().iter().map(|json| Model { json: json.clone(), text: text.clone() }).collect()
}

#[track_caller]
pub fn only(mut models: Vec<Model>) -> Model {
    assert_eq!(models.len(), 1, "{}", models[0]);
    models.remove(0)
}

/// The number of the line of a fixture that ends in `comment`, as reports show it.
pub fn line_of(name: &str, comment: &str) -> String {
    let source = std::fs::read_to_string(fixture(&format!("model/{name}"))).unwrap();
    format!("{name}:{}", source.lines().position(|line| line.ends_with(comment)).unwrap() + 1)
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// One model's JSON, which prints as the text report so that a failure shows it.
pub struct Model {
    pub json: Value,
    pub text: String,
}

impl std::fmt::Display for Model {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.text)
    }
}

impl Model {
    #[track_caller]
    pub fn number(&self, key: &str) -> f64 {
        self.json[key].as_f64().unwrap_or_else(|| panic!("there is no {key}: {self}"))
    }

    pub fn list(&self, key: &str) -> &[Value] {
        self.json[key].as_array().unwrap()
    }

    #[track_caller]
    fn find<'a>(&self, list: &'a Value, key: &str, name: &str) -> &'a Value {
        let found = list.as_array().unwrap().iter().find(|item| item[key] == name);
        found.unwrap_or_else(|| panic!("there is no {name}: {self}"))
    }

    #[track_caller]
    pub fn operation(&self, label: &str) -> &Value {
        self.find(&self.json["operations"], "label", label)
    }

    #[track_caller]
    pub fn part(&self, label: &str, name: &str) -> &Value {
        self.find(&self.operation(label)["parts"], "name", name)
    }

    #[track_caller]
    pub fn point(&self, name: &str) -> &Value {
        self.find(&self.json["points"], "point", name)
    }

    #[track_caller]
    pub fn share_of_work(&self, category: &str) -> f64 {
        number(&self.find(&self.json["split"], "category", category)["share"])
    }

    /// The labels of its operations, in order of name, without the rest of the step.
    pub fn labels(&self) -> Vec<&str> {
        let named = self.list("operations").iter().filter(|it| it["kind"] != "rest");
        let mut labels = Vec::from_iter(named.map(|it| it["label"].as_str().unwrap()));
        labels.sort();
        labels
    }

    /// Whether one hint has all of `words`.
    pub fn hints_at(&self, words: &[&str]) -> bool {
        self.list("hints").iter().any(|hint| words.iter().all(|word| hint.as_str().unwrap().contains(word)))
    }
}
