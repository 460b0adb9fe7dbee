//! Seeded properties of the two parsers and of the call tree.

use std::collections::BTreeMap;

use modelly_spy::profile::{Calls, Feed, Profile, Timelines, View};
use modelly_spy::recording::schema::{Batch, Frame, Function, ModelState, Population, Process, Sample, Stack, Thread};
use modelly_spy::recording::{Existing, Writer};
use modelly_spy::report::formats::{FORMATS, Render};
use modelly_spy::report::{Report, Style};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::recording::read;
use super::{MadeRun, Place, RECURSIVE, add_up};

fn seeded() -> Config {
    Config { cases: 128, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() }
}

fn new_profile() -> Profile {
    Profile::new(View { timelines: Timelines { by_time: true, by_step: true }, ..View::default() })
}

fn render_every_format(profile: &Profile) {
    let report = Report::new(profile, Style::default(), &[]);
    for format in FORMATS {
        if let Render::Stream(write) = format.render {
            // A format may have nothing to say of this profile. It may not panic.
            let _ = write(&report, &mut std::io::sink());
        }
    }
}

fn extreme() -> impl Strategy<Value = u64> + Clone {
    prop_oneof![0..50u64, any::<u64>(), Just(u64::MAX - 1)]
}

/// Samples whose stacks are below `stacks`, and whose numbers are anything.
fn samples(stacks: u32) -> impl Strategy<Value = Vec<Sample>> {
    use proptest::option::of;
    let state = (of(-1e9..1e9), of(extreme()), vec(any::<(u32, u64)>(), 0..3)).prop_map(|(time, agents, classes)| {
        let classes = classes.into_iter().map(|(class, agents)| Population { class, agents }).collect();
        Box::new(ModelState { time, agents, created: agents, classes, later_step: agents })
    });
    let numbers = (extreme(), any::<u32>(), 0..16u32, of(extreme()), any::<(u32, u32)>(), of(any::<u32>()));
    let sample = (0..2u32, 0..stacks, numbers, of(state)).prop_map(|(thread, stack, numbers, state)| {
        let (time_us, ticks, flags, step, (model, agent_set), set_size) = numbers;
        Sample { thread, time_us, stack, ticks, flags, step, model, agent_set, set_size, state }
    });
    vec(sample, 0..12)
}

/// Definitions whose ids are mostly, not always, valid.
fn definitions() -> impl Strategy<Value = Batch> {
    let functions = vec((0..6, 0..8u32, 0..8u32), 0..3);
    let (frames, stacks) = (vec((0..6u32, any::<u32>()), 0..3), vec((0..14u32, 0..6u32), 0..3));
    (vec(any::<String>(), 0..3), functions, frames, stacks, 0..4u32).prop_map(
        |(strings, functions, frames, stacks, process)| {
            let function = |(kind, name, path)| Function { kind, name, path, ..Function::default() };
            Batch {
                strings,
                functions: functions.into_iter().map(function).collect(),
                frames: frames
                    .into_iter()
                    .map(|(function, line)| Frame { function, line, ..Frame::default() })
                    .collect(),
                stacks: stacks.into_iter().map(|(parent, frame)| Stack { parent, frame }).collect(),
                processes: vec![Process::default()],
                threads: vec![Thread { process, ..Thread::default() }],
                ..Batch::default()
            }
        },
    )
}

fn stacks_of(calls: &Calls) -> BTreeMap<Vec<String>, u64> {
    let frames = |node| Vec::from_iter(calls.stack(node).map(|frame| calls.frames[frame as usize].text.clone()));
    let leaves = calls.nodes.iter().zip(0..).filter(|(node, _)| node.own > 0);
    leaves.map(|(node, id)| (frames(id).into_iter().rev().collect(), node.own)).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn batches_come_back_as_written_and_never_panic_a_view(more in vec((definitions(), samples(12), extreme()), 0..3)) {
        let mut batches = MadeRun::of(RECURSIVE).batches;
        batches.extend(more.into_iter().map(|(batch, samples, elapsed_us)| Batch { samples, elapsed_us, ..batch }));
        let place = Place::new();
        let mut writer = Writer::open(&place.path("in.mspy"), Existing::Refuse).unwrap();
        batches.iter().for_each(|batch| writer.write(batch).unwrap());
        prop_assert_eq!(&read(&place.path("in.mspy")).unwrap(), &batches);
        let (mut profile, mut feed) = (new_profile(), Feed::default());
        let _ = batches.iter().try_for_each(|batch| profile.add(&mut feed, batch));
        render_every_format(&profile);
    }

    #[test]
    fn damage_never_invents_a_stack(edits in vec((12..2000usize, 0..200usize, vec(any::<u8>(), 0..20)), 1..4)) {
        let place = Place::new();
        let mut run = MadeRun::new(10);
        for second in 0..12 {
            run.ticks(&format!("main;f{second}"), 5).ticks("main;f0", 5);
        }
        run.save(&place.path("in.mspy"));
        let mut bytes = place.bytes("in.mspy");
        for (at, removed, added) in edits {
            bytes.splice(at.min(bytes.len())..(at + removed).min(bytes.len()), added);
        }
        place.put("in.mspy", bytes);
        let (mut profile, mut feed) = (new_profile(), Feed::default());
        read(&place.path("in.mspy")).unwrap().iter().for_each(|batch| profile.add(&mut feed, batch).unwrap());
        for (frames, ticks) in stacks_of(&profile.calls()) {
            let most = if frames[frames.len() - 1] == "f0 (model.py)" { 65 } else { 5 };
            let real = frames.len() == 2 && frames[0] == "main (model.py)" && frames[1].starts_with('f') && ticks <= most;
            prop_assert!(real || frames.iter().any(|frame| frame == "[damaged]"), "{frames:?} {ticks}");
        }
    }

    #[test]
    fn any_text_is_read_or_refused(text in vec(prop::sample::select(&b"ab;; \n\n\r\t#.-0119()[]\xef\xbb\xbf\x00\x1b"[..]), 0..24)) {
        let mut profile = new_profile();
        match profile.add_folded("text", &[&text[..], b" 1"].concat()[..]) {
            Ok(()) => render_every_format(&profile),
            Err(error) => prop_assert!(error.to_string().starts_with("line "), "{error}"),
        }
    }

    #[test]
    fn every_tree_agrees_with_its_stacks(stacks in vec((vec(0..4u8, 1..8), 1..9u64), 1..12)) {
        let mut expected = BTreeMap::<Vec<String>, u64>::new();
        let mut text = String::new();
        for (frames, ticks) in stacks {
            let frames: Vec<String> = frames.iter().map(|frame| format!("f{frame}")).collect();
            text += &format!("{} {ticks}\n", frames.join(";"));
            *expected.entry(frames).or_default() += ticks;
        }
        let mut profile = new_profile();
        profile.add_folded("text", text.as_bytes()).unwrap();
        let (calls, totals) = (profile.calls(), add_up(expected.clone()));
        prop_assert_eq!(&stacks_of(&calls), &expected);
        prop_assert_eq!(&BTreeMap::from_iter(calls.frames.iter().map(|it| (it.text.clone(), (it.own, it.total)))), &totals);
        prop_assert_eq!(&stacks_of(&calls.reversed(1).reversed(1)), &expected);

        let happened = |pair: &[String]| expected.keys().any(|frames| frames.windows(2).any(|call| call == pair));
        let collapsed = stacks_of(&calls.without_recursion());
        for frames in collapsed.keys() {
            prop_assert!(frames.windows(2).all(happened));
            prop_assert!(frames.iter().enumerate().all(|(index, frame)| !frames[..index].contains(frame)));
        }
        prop_assert!(add_up(collapsed).iter().all(|(name, ticks)| ticks.0 == totals[name].0));
        let pruned = calls.pruned();
        prop_assert!(pruned.nodes[1..].iter().all(|node| node.total <= pruned.frames[node.frame as usize].total));
    }
}
