//! What the tests of every crate share: tools, fixtures, running targets and statistical bounds.

mod target;
mod tools;

pub use target::{Target, ordinary_user, scratch, wait_until};
pub use tools::{PYTHONS, built, fixture, python, skip, tool, tools_dir};

/// The value of a tool look-up; ends the test where the tool is missing, which the look-up has already reported.
#[macro_export]
macro_rules! need {
    ($found:expr) => {
        match $found {
            Some(found) => found,
            None => return,
        }
    };
}

/// Asserts that `hits` of `samples` agree with the true `share`: within five standard errors, plus `slack` for what
/// the target itself cannot hold exactly. Too few samples to tell also fails.
#[track_caller]
pub fn assert_share(what: &str, hits: u64, samples: u64, share: f64, slack: f64) {
    let bound = 5.0 * (share * (1.0 - share) / samples as f64).sqrt() + slack;
    assert!(bound < 0.2, "{what}: {samples} samples are too few to tell");
    let seen = hits as f64 / samples as f64;
    assert!((seen - share).abs() <= bound, "{what}: {seen:.3} of {samples} samples, not {share:.3} ± {bound:.3}");
}
