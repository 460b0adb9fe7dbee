//! A rule file, and the expressions in it.
#![no_main]

use modelly_spy::model::rules::Rules;
use modelly_spy::recording::schema::FunctionKind;

libfuzzer_sys::fuzz_target!(|text: &str| {
    text.lines().for_each(|line| drop(line.parse::<sampler::probe::Expression>()));
    if let Ok(rules) = Rules::new(&[text.to_owned()]) {
        rules.meaning(FunctionKind::Python, "Sheep.step", "model.py");
        rules.meaning(FunctionKind::Native, "Road::advance", "traffic");
    }
});
