//! The analysis of recordings that are made up, so that the truth is exact and the runs can be long or odd.

use modelly_spy::model::results::Model;
use modelly_spy::profile::{Feed, Profile, View};
use modelly_spy::recording::schema::*;
use modelly_spy::recording::{Existing, Writer};
use proptest::prelude::*;

use super::harness::{automatic, report};

const RULES: &str = "[[rule]]\nrole = 'step'\nfunction = 'step'\n[[rule]]\nrole = 'collect'\nfunction = 'collect'";
const TICK_S: f64 = 1e-3;
/// The stacks of [`definitions`].
const STEP: u32 = 1;
const COLLECT: u32 = 2;
const PLOT: u32 = 3;

fn definitions(class: &str) -> Batch {
    let function = |name| Function { kind: FunctionKind::Python.into(), name, path: 3, ..Default::default() };
    let frame = |function| Frame { function, line: 7, class: 4, ..Default::default() };
    Batch {
        run: Some(Run { rate_hz: 1.0 / TICK_S, rules: vec![RULES.into()], ..Default::default() }),
        strings: ["step", "collect", "/model.py", class, "plot"].map(String::from).into(),
        functions: vec![function(1), function(2), function(5)],
        frames: vec![frame(1), frame(2), frame(3)],
        stacks: vec![Stack { parent: 0, frame: 1 }, Stack { parent: 1, frame: 2 }, Stack { parent: 0, frame: 3 }],
        processes: vec![Process::default()],
        threads: vec![Thread { process: 1, ..Default::default() }],
        ..Default::default()
    }
}

fn sample(tick: u64, stack: u32, step: u64) -> Sample {
    let (time_us, step) = (tick * 1000, Some(step));
    Sample { thread: 1, time_us, stack, ticks: 1, flags: flag::RUNNING, step, model: 1, ..Default::default() }
}

fn analyse(samples: impl IntoIterator<Item = Sample>) -> Vec<Model> {
    let (mut profile, mut feed) = (Profile::new(View::default()), Feed::default());
    profile.add(&mut feed, &Batch { samples: samples.into_iter().collect(), ..definitions("Model") }).unwrap();
    profile.end(&mut feed);
    profile.analyses().model.models_with_steps()
}

/// So many ticks of a model whose steps take `step_s` of their number, the last quarter of each in collection.
fn run(ticks: u64, mut step_s: impl FnMut(u64) -> f64) -> Model {
    let (mut step, mut length, mut end, mut random) = (0, 0.0, 0.0, fastrand::Rng::with_seed(1));
    let samples = (0..ticks).map(|tick| {
        let time = (tick as f64 + random.f64() / 2.0) * TICK_S;
        while end <= time {
            step += 1;
            length = step_s(step);
            end += length;
        }
        sample(tick, if end - time < length / 4.0 { COLLECT } else { STEP }, step)
    });
    analyse(samples).remove(0)
}

#[test]
fn the_mean_is_right_at_any_length_and_the_median_only_above_a_tick() {
    for step_s in [1.3e-5, 7.3e-4, 1.27e-3, 2.63e-3, 0.0417, 1.9] {
        let model = run(10_000, |_| step_s);
        let is_near = |value: Option<f64>, truth: f64, within: f64| (value.unwrap() / truth - 1.0).abs() < within;
        assert!(is_near(model.mean_step_s, step_s, 0.002), "{step_s}: {:?}", model.mean_step_s);
        assert!(is_near(model.operations[1].mean_step_s, step_s / 4.0, 0.07), "{step_s}: {:?}", model.operations);
        assert_eq!(model.median_step_s.is_some(), step_s > 1.5 * TICK_S);
        assert!(
            model.median_step_s.is_none() || is_near(model.median_step_s, step_s, 0.05),
            "{:?}",
            model.median_step_s
        );
        assert!(model.hints.is_empty(), "{step_s}: {:?}", model.hints);
    }
}

#[test]
fn steps_a_second_count_the_time_between_steps_and_not_that_after_the_last() {
    let plot = |tick| Sample { step: None, model: 0, ..sample(tick, PLOT, 0) };
    let running = (0..2000).map(|tick| if tick % 20 < 10 { sample(tick, STEP, 1 + tick / 20) } else { plot(tick) });
    let rate = analyse(running.chain((2000..9000).map(plot)))[0].steps_per_s.unwrap();
    assert!((rate - 50.0).abs() < 0.5, "{rate}");
}

#[test]
fn births_count_once_when_a_late_reading_is_ahead_of_the_next() {
    let samples = [100, 130, 110, 120, 140].into_iter().zip(0..).map(|(created, tick)| {
        let state = ModelState { created: Some(created), agents: Some(50), ..Default::default() };
        Sample { state: Some(state.into()), ..sample(tick, STEP, tick + 1) }
    });
    let model = analyse(samples).remove(0);
    assert_eq!((model.births, model.deaths), (Some(40), Some(40)));
}

#[test]
fn samples_whose_counter_was_not_read_make_no_step_the_slowest() {
    let unread = |tick| Sample { step: None, ..sample(tick, STEP, 0) };
    let samples = (0..200).map(|tick| sample(tick, STEP, 1 + 30 * tick)).chain((200..300).map(unread));
    assert!(analyse(samples)[0].slowest_step.is_none());
}

#[test]
fn a_step_is_not_called_the_slowest_for_the_ticks_that_chance_gave_it() {
    assert!(run(10_000, |_| 2.7 * TICK_S).slowest_step.is_none());
    assert_eq!(run(10_000, |step| if step == 70 { 8.0 } else { 2.7 } * TICK_S).slowest_step.unwrap().step, 70);
}

#[test]
fn lost_ticks_do_not_shorten_steps() {
    for ticks_a_step in [0.01, 40.0] {
        let mut random = fastrand::Rng::with_seed(1);
        let kept = (0..20_000).filter(|tick| random.u8(..3) > 0 && !(5000..6000).contains(tick));
        let samples = kept.map(|tick| sample(tick, STEP, 1 + (tick as f64 / ticks_a_step) as u64)).collect();
        let losses = vec![Loss { cause: "profiler late".into(), ticks: 7300 }];
        let mut profile = Profile::new(View::default());
        profile.add(&mut Feed::default(), &Batch { samples, losses, ..definitions("Model") }).unwrap();
        let mean_s = profile.analyses().model.models()[0].mean_step_s.unwrap();
        assert!((mean_s / (ticks_a_step * TICK_S) - 1.0).abs() < 0.01, "{ticks_a_step}: {mean_s}");
    }
}

#[test]
fn only_a_lasting_trend_is_a_slowdown() {
    let is_slowing = |model: Model| model.hints.iter().any(|hint| hint.contains("getting slower"));
    assert!(is_slowing(run(20_000, |step| 1e-3 + step as f64 * 1e-5)));
    assert!(!is_slowing(run(20_000, |step| if step < 2000 { 3e-3 } else { 9e-3 })), "a machine that got busy");
    assert!(!is_slowing(run(20_000, |step| if step == 1500 { 4.0 } else { 0.01 })), "one slow step");
    assert!(!is_slowing(run(60, |step| step as f64 * 1e-3)), "too few samples");
}

#[test]
fn a_long_run_keeps_a_bounded_list_of_steps_and_periods() {
    let model = run(200_000, |_| 2.1e-3);
    assert!((10_000..=20_000).contains(&model.steps.len()) && model.steps_kept_one_in == 8, "{}", model.steps.len());
    assert!((100..=241).contains(&model.timeline.len()));
    assert!((model.timeline.iter().map(|moment| moment.wall_s).sum::<f64>() - 200.0).abs() < 1e-3);
    assert_eq!(model.steps_run, model.last_step);
}

#[test]
fn short_collections_of_garbage_are_not_added_up_to_a_long_pause() {
    let mut random = fastrand::Rng::with_seed(1);
    let with_gc = |tick, gc: bool| Sample {
        flags: flag::RUNNING | (flag::GC * u32::from(gc)),
        ..sample(tick, STEP, 1 + tick / 500)
    };
    assert_eq!(analyse((0..5000).map(|tick| with_gc(tick, random.u8(..3) == 0)))[0].longest_gc_s, None);
    let longest_s = analyse((0..5000).map(|tick| with_gc(tick, (700..740).contains(&tick))))[0].longest_gc_s;
    assert!((longest_s.unwrap() - 0.04).abs() < 1e-9);
}

#[test]
fn a_class_name_stays_text() {
    let setup = automatic();
    let samples = (0..30).map(|tick| sample(tick, COLLECT, 1 + tick / 10)).collect();
    let batch = Batch { samples, finished: true, ..definitions("=A1,\"\n\x1b[2J") };
    Writer::open(&setup.path("run.mspy"), Existing::Refuse).unwrap().write(&batch).unwrap();
    assert!(report(&setup, "model").starts_with("=A1,\"\\n\\u{1b}[2J: 3 steps"));
    let csv = report(&setup, "csv");
    let owners = csv::Reader::from_reader(csv.as_bytes()).into_records().map(|row| row.unwrap()[3].to_owned());
    assert_eq!(Vec::from_iter(owners), ["'=A1,\"\\n\\u{1b}[2J"; 6]);
}

fn any_sample() -> impl Strategy<Value = Sample> {
    let number = || prop::option::of(prop_oneof![0..9u64, any::<u64>(), Just(u64::MAX)]);
    let state = (number(), number(), number(), any::<Option<f64>>(), 0..9u32).prop_map(
        |(agents, created, later_step, time, class)| {
            Box::new(ModelState {
                time,
                agents,
                created,
                later_step,
                classes: vec![Population { class, agents: agents.unwrap_or(0) }],
            })
        },
    );
    let fields =
        (0..3u32, 0..3u32, number(), number(), prop_oneof![0..3u32, any::<u32>()], 0..16u32, prop::option::of(state));
    fields.prop_map(|(stack, model, step, time, ticks, flags, state)| Sample {
        time_us: time.unwrap_or(0),
        step,
        model,
        ticks,
        flags,
        state,
        ..sample(0, stack, 0)
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_samples_give_a_share_over_one(samples in prop::collection::vec(any_sample(), 0..40)) {
        for model in analyse(samples) {
            prop_assert!(model.operations.iter().all(|operation| (0.0..=1.0 + 1e-9).contains(&operation.share)));
            prop_assert!(modelly_spy::report::model::header(&model)[0].starts_with("Model: "));
        }
    }
}
