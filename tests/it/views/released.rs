//! Recordings that released versions wrote, which every later version must open whole.

use support::fixture;

use super::Place;

#[test]
fn a_version_1_recording_has_the_totals_that_it_had() {
    let place = Place::new();
    std::fs::copy(fixture("views/version-1.mspy"), place.path("in.mspy")).unwrap();
    let expected: serde_json::Value =
        serde_json::from_slice(&std::fs::read(fixture("views/version-1.json")).unwrap()).unwrap();
    let (json, totals) = (place.json("report in.mspy"), place.totals("in.mspy"));
    assert_eq!(place.run("report in.mspy -f folded").stderr, b"");
    for (pointer, value) in expected["figures"].as_object().unwrap() {
        assert_eq!(json.pointer(pointer), Some(value), "{pointer}");
    }
    assert_eq!(serde_json::to_value(totals).unwrap(), expected["totals"]);
}
