//! Format 2, as a user meets it.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;

use serde_json::json;

use super::{assert_in_order, lines_of, recording_to, replay, stop};
use crate::support::{
    Answer, Daemon, Outcome, Pod, Scratch, assert_fields, burstscale, json_lines, poll, project_file,
    revision,
};

const V1: &str = "tests/data/recordings/v1.jsonl";
const V2: &str = "tests/data/recordings/v2.pack";

fn unpack(recordings: &[impl AsRef<OsStr>]) -> Outcome {
    Outcome::of(burstscale(&["unpack"]).args(recordings))
}

fn files_in(files: &Scratch) -> Vec<PathBuf> {
    fs::read_dir(files.path("")).unwrap().map(|it| it.unwrap().path()).collect()
}

/// The daemon wrote these blocks, of which the first are rounded, and its API showed these counts and modes.
/// Neither file may be changed to make the test pass.
#[test]
fn a_recording_of_format_2_replays_alike_in_every_later_release() {
    let outcome = replay(&[project_file(V2)], &[]);
    let (replayed, mut expected) =
        (outcome.json(), lines_of(&project_file("tests/data/recordings/v2.decisions.jsonl")));
    // These two are under the goal policy, whose recommendation is that of the release that replays.
    for line in expected.iter_mut().filter(|line| line["revision"] == "app-1" || line["revision"] == "app-3")
    {
        line.as_object_mut().unwrap().remove("recommended_pods");
    }
    assert_eq!(replayed.len(), expected.len());
    replayed.iter().zip(&expected).for_each(|(got, expected)| assert_fields(got, expected));
    assert_eq!(outcome.stderr.matches("were rounded").count(), 1, "{outcome}");
}

#[test]
fn unpacked_or_mixed_with_format_1_it_replays_the_same() {
    let (files, [v1, v2]) = (Scratch::new(), [V1, V2].map(project_file));
    assert_eq!(unpack(&[&v1]).text(), fs::read_to_string(&v1).unwrap());
    assert_eq!(unpack(&[files.write("bad", "# mine\n")]).text(), "# mine\n");
    let mixed = replay(&[&v2, &v1], &[]).json();
    let [one, two] = [&v1, &v2].map(|path| replay(&[path], &[]).json());
    assert_eq!(mixed, [one, two].concat());
    assert_eq!(replay(&[files.write("plain", unpack(&[&v2, &v1]).text())], &[]).json(), mixed);
}

#[test]
fn simulate_reads_it_as_it_reads_the_lines_and_names_the_flag_for_it() {
    let (files, packed) = (Scratch::new(), project_file(V2));
    let plain = files.write("plain", unpack(&[&packed]).text());
    let simulate = |path, revision| {
        let flags = ["simulate", "--trace-format=recording", "--output=json", "--revision", revision];
        Outcome::of(burstscale(&flags).arg(path))
    };
    let outcome = simulate(&packed, "shop/app-2").json();
    assert!(outcome[0]["requests"].as_u64() > Some(0));
    assert_eq!(outcome, simulate(&plain, "shop/app-2").json());
    simulate(&packed, "shop/other").assert_bad_input(&["try shop/app-0"]);
    let config = files.write("app.yaml", "revisions: [{name: app, endpoints: [127.0.0.1:9090]}]");
    Outcome::of(burstscale(&["simulate", "--config"]).args([config, packed]))
        .assert_bad_input(&["--trace-format recording"]);
}

#[test]
fn a_damaged_or_cut_part_is_named_and_the_rest_is_read() {
    let (files, whole) = (Scratch::new(), fs::read(project_file(V2)).unwrap());
    let (all, path) = (replay(&[project_file(V2)], &[]).json(), files.path("part.pack"));
    let mut damaged = whole.clone();
    damaged[100] ^= 1;
    for (bytes, why) in [(&damaged[..], "damaged"), (&whole[..whole.len() - 1], "cut off")] {
        fs::write(&path, bytes).unwrap();
        for outcome in [replay(&[&path], &[]), unpack(&[&path])] {
            assert!(
                outcome.stderr.contains("part.pack: skipped the block") && outcome.stderr.contains(why),
                "{outcome}"
            );
        }
        assert!((all.len() / 2..all.len()).contains(&replay(&[&path], &[]).json().len()));
    }
}

#[test]
fn what_a_crash_or_a_rotation_shows_twice_is_read_once() {
    let (files, whole) = (Scratch::new(), project_file(V2));
    let bytes = fs::read(&whole).unwrap();
    let second_block = memchr::memmem::find_iter(&bytes, b"\x89burstsc").nth(1).unwrap();
    let [joined, leftover, both, plain, renamed] =
        ["rec-00000001.pack", "rec-00000002.pack", "both", "rec", "rec.1"].map(|name| files.path(name));
    fs::write(&joined, &bytes).unwrap();
    fs::write(&leftover, &bytes[second_block..]).unwrap();
    fs::write(&both, [&bytes, &bytes[second_block..]].concat()).unwrap();
    fs::copy(project_file(V1), &plain).unwrap();
    fs::hard_link(&plain, &renamed).unwrap();

    let simulate = ["simulate", "--trace-format=recording", "--revision=shop/app-2"];
    for command in [&["unpack"][..], &["replay"], &simulate] {
        let printed = |paths: &[&PathBuf]| Outcome::of(burstscale(command).args(paths)).text().to_owned();
        let expected = printed(&[&whole]);
        assert!(printed(&[&leftover, &joined]) == expected && printed(&[&both]) == expected, "{command:?}");
    }
    assert_eq!(unpack(&[&plain, &renamed]).text(), unpack(&[&plain]).text());
}

#[tokio::test]
async fn a_daemon_with_a_size_set_packs_the_file_that_it_finds_and_its_own_lines_and_loses_none() {
    let (files, pod) = (Scratch::new(), Pod::start(Answer::load(4.1)).await);
    let old = fs::read_to_string(project_file(V1)).unwrap();
    let path = files.write("rec", &old);
    // Long names fill a plain file in about a second.
    let mut config = recording_to(&path, (0..3).map(|n| revision(&format!("{n:0250}"), [&pod])));
    config["record"]["max-file-size"] = json!("16KiB");
    let daemon = Daemon::run(&config).await;
    let has_packed_its_own = || {
        let packed = fs::read(files.path("rec-00000002.pack")).unwrap_or_default();
        packed.starts_with(b"\x89burstsc").then_some(())
    };
    poll(async || has_packed_its_own()).await.expect("nothing of its own was packed");
    stop(daemon).await;

    for plain in ["rec", "rec.1"] {
        assert_eq!(lines_of(&files.path(plain))[0]["event"], "start");
    }
    let unpacked = unpack(&files_in(&files));
    let own = json_lines(unpacked.text().strip_prefix(&old).expect("the old lines are not whole"));
    assert_in_order(&own);
    let (before, replayed) = (replay(&[project_file(V1)], &[]).json(), replay(&files_in(&files), &[]).json());
    let replayed = replayed.strip_prefix(&before[..]).unwrap();
    let decided = Vec::from_iter(own.iter().filter(|it| it["event"] == "decided"));
    assert!(!decided.is_empty());
    for line in decided {
        let found = replayed.iter().find(|it| it["t"] == line["t"] && it["revision"] == line["revision"]);
        assert_eq!(found.unwrap()["desired_pods"], line["desired_pods"], "{line}");
    }
}
