use std::io::Write;

use fastrand::Rng;
use serde_json::{Value, json};

use super::block::{Block, Row};
use super::bytes::{put_slice, slice};
use super::*;

const START: &str = r#"{"event":"start","version":1,"run":"a","rounded":false,"t":1790000000}"#;

fn packed(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    pack(text.as_ref(), &mut out).unwrap();
    out
}

fn rounded(packed: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    round(packed, &mut out).unwrap();
    out
}

fn read(mut lines: Lines<&[u8]>) -> Result<(Vec<u8>, Vec<String>)> {
    let (mut text, mut line) = (Vec::new(), Vec::new());
    while lines.read(&mut line)? {
        text.extend(&line);
    }
    Ok((text, lines.damage))
}

fn unpacked(bytes: &[u8]) -> String {
    let (text, damage) = read(Lines::new(bytes)).unwrap();
    assert_eq!(damage, [""; 0]);
    String::from_utf8(text).unwrap()
}

/// Each revision has its own sort of load.
fn load(revision: usize, rng: &mut Rng) -> f64 {
    match if revision % 7 == 6 { rng.usize(..7) } else { revision % 7 } {
        0 => 40.0 + 20.0 * rng.f64(),
        1 => rng.u32(..300).into(),
        2 => 0.0,
        3 => 0.1,
        4 => rng.f64().powi(9) * f64::from(rng.u8(..2)),
        5 => f64::from(rng.u32(..900)) / 7.0,
        _ => f64::from_bits(rng.u64(..f64::INFINITY.to_bits()) >> rng.choice([0, 0, 0, 20]).unwrap()),
    }
}

fn recording(revisions: usize, seconds: i64, rng: &mut Rng) -> String {
    let mut text = format!("{START}\n");
    for (t, revision) in (0..seconds).flat_map(|t| (0..revisions).map(move |it| (1_790_000_000 + t, it))) {
        let mut line = json!({"t": t, "namespace": "shop", "revision": format!("app-{revision}")});
        line["ready_pods"] = (1 + u8::from(rng.u8(..) == 0)).into();
        if rng.u8(..50) > 0 {
            (line["concurrency"], line["rps"]) = (load(revision, rng).into(), load(revision + 1, rng).into());
        }
        text += &format!("{line}\n");
    }
    text
}

fn framed(payload: &[u8]) -> Vec<u8> {
    [&Header::of(payload).bytes(), payload].concat()
}

fn deflated(section: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(section).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_recording_comes_back_byte_for_byte_in_any_order_of_lines() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let text = recording(rng.usize(..16), rng.i64(..30), rng);
        assert_eq!(unpacked(&packed(&text)), text, "seed {seed}");
        let mut lines = Vec::from_iter(text.split_inclusive('\n'));
        rng.shuffle(&mut lines);
        assert_eq!(unpacked(&packed(lines.concat())), lines.concat(), "seed {seed}");
    }
}

#[test]
fn so_does_any_other_text() {
    let pieces = r#""t": "x": "namespace": "a","revision":"b" " \ : , { 0 7 007 1.5 1.50 -0.0 1e999 5e-324 1e+21
        9223372036854775807 9223372036854775808 é "x":0.25 "t":5"#;
    let pieces = Vec::from_iter(pieces.split_whitespace().chain(["\n", "\n", "\r\n", "\0", "\x01", "\x04"]));
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        let text: String = (0..rng.usize(..200)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        assert_eq!(unpacked(&packed(&text)), text, "seed {seed}");
    }
    for text in
        [r#""x":0.5,"#.repeat(99), "a".repeat(MAX_LINE as usize + 5), "\n".repeat(block::MAX_ROWS + 1)]
    {
        assert!(unpacked(&packed(&text)) == text);
    }
}

#[test]
fn packed_and_plain_files_can_be_joined() {
    let [a, b, c] = [1, 2, 3].map(|seed| recording(3, 3, &mut Rng::with_seed(seed)));
    assert_eq!(unpacked(&[packed(&a), b.clone().into(), packed(&c)].concat()), [a, b, c].concat());
}

#[test]
fn a_selection_may_change_at_any_line_and_is_the_same_packed_and_plain() {
    let text = recording(9, 20, &mut Rng::with_seed(1));
    let all = Vec::from_iter(text.split_inclusive('\n'));
    for bytes in [packed(&text), text.clone().into()] {
        let (mut lines, mut line) = (Lines::new(&bytes[..]), Vec::new());
        lines.require(Some(r#""start""#));
        lines.prefer_revision_of(json!({"namespace": "shop", "revision": "app-4"}).to_string().as_bytes());
        assert!(lines.read(&mut line).unwrap() && line == all[0].as_bytes(), "a line of no revision is kept");
        lines.require(None);
        for expected in all.iter().filter(|it| it.contains("app-4")).take(5) {
            assert!(lines.read(&mut line).unwrap() && line == expected.as_bytes());
        }
        let rest = all[lines.number as usize..].iter().filter(|it| it.contains("app-7"));
        let rest = String::from_iter(rest.copied());
        lines.prefer_revision_of(json!({"namespace": "shop", "revision": "app-7"}).to_string().as_bytes());
        assert_eq!(String::from_utf8(read(lines).unwrap().0).unwrap(), rest);
    }
}

#[test]
fn rounding_keeps_to_its_precision_and_changes_nothing_but_loads() {
    for seed in 0..20 {
        let text = recording(6, 100, &mut Rng::with_seed(seed));
        let parse = |text: &str| Vec::from_iter(text.lines().map(|it| it.parse::<Value>().unwrap()));
        let (exact, small) = (packed(&text), rounded(&packed(&text)));
        assert!(small.len() * 2 < exact.len(), "seed {seed}: {} of {}", small.len(), exact.len());
        let (mut before, mut after) = (parse(&text), parse(&unpacked(&small)));
        assert_eq!(std::mem::replace(&mut after[0]["rounded"], false.into()), true);
        for (revision, key) in (0..6).flat_map(|it| [(it, "concurrency"), (it, "rps")]) {
            let [before, after] = [&mut before, &mut after].map(|lines| {
                Vec::from_iter(
                    lines[1 + revision..].iter_mut().step_by(6).filter_map(|it| it[key].take().as_f64()),
                )
            });
            let mut loads = Vec::from_iter(before.iter().copied().filter(|&it| it > 0.0));
            loads.sort_by(f64::total_cmp);
            let median = loads.get(loads.len() / 2).unwrap_or(&0.0);
            assert_eq!(before.len(), after.len());
            for (before, after) in before.into_iter().zip(after) {
                let is_near = (before - after).abs() <= median / 128.0;
                assert!(is_near && (before == 0.0) == (after == 0.0), "seed {seed}: {before} became {after}");
            }
        }
        assert_eq!(before, after);
    }
}

#[test]
fn a_recording_without_the_daemons_decisions_is_never_rounded() {
    let new = recording(3, 50, &mut Rng::with_seed(1));
    let old = new.replace(r#""rounded":false,"#, "");
    let headless = old.split_once('\n').unwrap().1;
    for text in [&old, &format!("{old}{new}"), headless] {
        assert_eq!(unpacked(&rounded(&packed(text))), text);
    }
    // The later blocks of a long file have no start of their own.
    assert!(!unpacked(&rounded(&[packed(&new), packed(headless)].concat())).ends_with(headless));
}

#[test]
fn damage_costs_its_own_block_and_is_told() {
    let texts = [1, 2, 3].map(|seed| recording(4, 5, &mut Rng::with_seed(seed)));
    let blocks = texts.each_ref().map(packed);
    for (hit, at) in (0..3).flat_map(|hit| (0..blocks[hit].len()).map(move |at| (hit, at))) {
        let mut blocks = blocks.clone();
        blocks[hit][at] ^= 1 << (at % 8);
        let (text, damage) = read(Lines::new(&blocks.concat()[..])).unwrap();
        let others: String = (0..3).filter(|&it| it != hit).map(|it| &*texts[it]).collect();
        assert!(text == others.as_bytes() && damage.len() == 1, "byte {at} of block {hit}: {damage:?}");
    }
}

#[test]
fn a_cut_at_any_byte_leaves_the_blocks_before_it() {
    let [a, b] = [1, 2].map(|seed| recording(4, 5, &mut Rng::with_seed(seed)));
    let (first, second) = (packed(&a), packed(b));
    for length in 1..second.len() {
        let (text, damage) = read(Lines::new(&[&first, &second[..length]].concat()[..])).unwrap();
        assert!(text == a.as_bytes() && damage.concat().contains("cut off"), "{length}: {damage:?}");
    }
}

#[test]
fn a_block_with_a_right_checksum_and_wrong_contents_is_read_or_told_of() {
    let whole = packed(recording(8, 10, &mut Rng::with_seed(1)));
    let mut rest = &whole[Header::LENGTH..];
    let sections = [(); 8].map(|()| {
        let mut section = Vec::new();
        flate2::read::DeflateDecoder::new(slice(&mut rest).unwrap()).read_to_end(&mut section).unwrap();
        section
    });
    let mut refused = 0;
    for seed in 0..600 {
        let (rng, mut sections, mut payload) = (&mut Rng::with_seed(seed), sections.clone(), Vec::new());
        let section = &mut sections[rng.usize(..8)];
        let at = rng.usize(..section.len());
        match rng.u8(..3) {
            0 => section[at] = rng.u8(..),
            1 => section.truncate(at),
            _ => drop(section.splice(at..at, vec![0xff; rng.usize(1..10)])),
        }
        sections.iter().for_each(|section| put_slice(&mut payload, &deflated(section)));
        let (text, damage) = read(Lines::new(&framed(&payload)[..])).unwrap();
        assert_eq!(round(&framed(&payload)[..], &mut Vec::new()).is_ok(), damage.is_empty(), "seed {seed}");
        assert!(damage.is_empty() || text.is_empty(), "seed {seed}");
        refused += damage.len();
    }
    assert!(refused > 200, "{refused}");
}

#[test]
fn a_small_block_cannot_unpack_without_bound() {
    let mut payload = Vec::new();
    put_slice(&mut payload, &deflated(&vec![0; sections::MAX_BYTES + 1]));
    assert!(read(Lines::new(&framed(&payload)[..])).unwrap().1[0].contains("limit of 32 MiB"));

    let block = Block {
        names: vec![Box::default()],
        shapes: vec![vec![b'a'; 1 << 20].into()],
        rows: vec![Row { series: 0, shape: 0, t: 0 }; 1000],
        columns: vec![Vec::new(); block::KINDS],
    };
    let error = read(Lines::new(&framed(&sections::encode(&block).unwrap())[..])).err().unwrap();
    assert!(error.to_string().contains("limit of 64 MiB"));
}

#[test]
fn a_newer_format_is_refused() {
    let (mut bytes, mut crc) = (packed(START), flate2::Crc::new());
    bytes[MAGIC.len()] = 3;
    crc.update(&bytes[..Header::LENGTH - 4]);
    bytes[Header::LENGTH - 4..Header::LENGTH].copy_from_slice(&crc.sum().to_le_bytes());
    assert!(read(Lines::new(&bytes[..])).unwrap_err().to_string().contains("format 3"));
}
