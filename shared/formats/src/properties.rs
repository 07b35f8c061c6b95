//! The fast readers against plain references, wherever a file is cut, and against damaged input.
//!
//! `LANDFALL_FUZZ_SECONDS=600 make test` runs each of these for that long, on fresh seeds.

use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;
use landfall_domain::settings::{Settings, Source};
use landfall_domain::{BatchId, Digest, Receipt, now};
use landfall_store::{Folder, Store};
use serde_json::{Value, json};

use crate::{Kind, Options, Position, Result, read};

fn for_each_seed(cases: u64, check: impl Fn(&mut Rng, &Scratch)) {
    let seconds: Option<u64> = std::env::var("LANDFALL_FUZZ_SECONDS").ok().map(|text| text.parse().unwrap());
    let (first, started) = (seconds.map_or(0, |_| fastrand::u64(..1 << 60)), Instant::now());
    let folder = tempfile::tempdir().unwrap();
    let scratch = Scratch { store: Arc::new(Folder::new(folder.path())), folder };
    let goes_on = |seed: &u64| seconds.map_or(*seed < cases, |seconds| started.elapsed().as_secs() < seconds);
    let mut count = 0;
    for seed in (first..).take_while(goes_on) {
        let run = std::panic::AssertUnwindSafe(|| check(&mut Rng::with_seed(seed), &scratch));
        assert!(std::panic::catch_unwind(run).is_ok(), "seed {seed}");
        count += 1;
    }
    println!("{count} cases");
}

struct Scratch {
    folder: tempfile::TempDir,
    store: Arc<dyn Store>,
}

/// Each record's line, and its cells that are not empty. A broken record has none.
type Records = Vec<(u64, Vec<(String, String)>)>;

impl Scratch {
    fn put(&self, content: &[u8]) {
        std::fs::write(self.folder.path().join("file"), content).unwrap();
    }

    fn read(&self, source: &Source, options: Options) -> Result<(Records, Vec<Position>)> {
        let (batch_id, file) = (BatchId::new("t", "file", "", 0), String::from("file"));
        let (sha256, arrived_at) = (Digest::of(""), now());
        let bytes = std::fs::metadata(self.folder.path().join("file")).unwrap().len();
        let receipt = Receipt {
            batch_id,
            source: "t".into(),
            raw: file.clone(),
            file,
            version: "".into(),
            arrived_at,
            sha256,
            bytes,
        };
        let (mut records, mut cuts) = (Records::new(), Vec::new());
        read(self.store.clone(), &receipt, source, options, &mut |segment| {
            cuts.extend(segment.seekable.then_some(segment.start));
            segment.for_each_block(source, &mut |mut block| {
                for row in 0..block.rows() {
                    let mut cells = Vec::new();
                    for (column, name) in block.names.clone().iter().enumerate() {
                        let (text, kind) = block.cells(column)?.get(row);
                        if !text.is_empty() || kind == Kind::String {
                            cells.push((name.clone(), String::from_utf8(text.to_vec()).unwrap()));
                        }
                    }
                    cells.sort();
                    records.push((block.lines[row] as u64, cells));
                }
                records.extend(block.broken.iter().map(|broken| (broken.line, Vec::new())));
                Ok(())
            })
        })?;
        records.sort();
        Ok((records, cuts))
    }

    /// Reads the file whole, in small segments, and as two pieces. All must agree.
    fn read_every_way(&self, source: &Source, dice: &mut Rng) -> Option<Records> {
        let whole = Options { segment_bytes: 1 << 24, from: None, until: None };
        let small = Options { segment_bytes: dice.usize(1..700), ..whole };
        let (at_once, cut) = (self.read(source, whole).ok(), self.read(source, small).ok());
        assert_eq!(at_once.as_ref().map(|read| &read.0), cut.as_ref().map(|read| &read.0));
        let (records, cuts) = cut?;
        if let Some(&middle) = dice.choice(cuts.get(1..).unwrap_or_default()) {
            let first = self.read(source, Options { until: Some(middle.offset), ..whole }).unwrap().0;
            let mut both = [first, self.read(source, Options { from: Some(middle), ..whole }).unwrap().0].concat();
            both.sort();
            assert_eq!(both, records);
        }
        Some(records)
    }
}

fn source(format: &Value) -> Source {
    Settings::parse(&json!({"sources": {"t": {"format": format}}}).to_string()).unwrap().sources["t"].clone()
}

fn text(dice: &mut Rng) -> String {
    let pieces =
        ["a", "bc", "é", "\"", "\"\"", ",", ";", "\t", "\n", "\r\n", " x", "{", "]", "\\", "12", "word word word"];
    (0..dice.usize(0..6)).map(|_| *dice.choice(&pieces).unwrap()).collect()
}

fn damage(content: &mut Vec<u8>, dice: &mut Rng) {
    for _ in 0..dice.usize(1..4) {
        let (at, byte) = (dice.usize(..=content.len()), *dice.choice(b"\"\"\\,;\n\r {}[]:0e-.\xc3\x00").unwrap());
        let end = content.len().min(at + dice.usize(0..9));
        match dice.u8(0..8) {
            0 => content.truncate(at),
            1..4 => drop(content.drain(at..end)),
            _ => content.insert(at, byte),
        }
    }
}

#[test]
fn csv_agrees_with_the_csv_crate_wherever_it_is_cut_and_survives_damage() {
    let (recognised, escaping) = (source(&json!({})), source(&json!({"escape": "\\", "short_rows": "pad"})));
    for_each_seed(60, |dice, scratch| {
        let (delimiter, width) = (*dice.choice(b",;\t|").unwrap(), dice.usize(2..6));
        let terminator = *dice.choice(&[csv::Terminator::CRLF, csv::Terminator::Any(b'\n')]).unwrap();
        let style = *dice.choice(&[csv::QuoteStyle::Always, csv::QuoteStyle::Necessary]).unwrap();
        let mut writer = csv::WriterBuilder::new()
            .delimiter(delimiter)
            .terminator(terminator)
            .quote_style(style)
            .from_writer(Vec::new());
        let names: Vec<String> = (0..width).map(|n| format!("c{n}")).collect();
        writer.write_record(&names).unwrap();
        for row in 0..dice.usize(1..400) {
            writer.write_record([format!("r{row}")].into_iter().chain((1..width).map(|_| text(dice)))).unwrap();
        }
        let mut content = writer.into_inner().unwrap();
        let expect = |record: csv::Result<csv::StringRecord>| {
            let record = record.unwrap();
            // The reference gives a CRLF's second byte to the next record.
            let start = record.position().unwrap().byte() as usize + 1;
            let cells = names.iter().cloned().zip(record.iter().map(String::from)).filter(|(_, text)| !text.is_empty());
            (1 + crate::segment::count(&content[..start], b'\n'), cells.collect())
        };
        let wanted: Records =
            csv::ReaderBuilder::new().delimiter(delimiter).from_reader(&content[..]).records().map(expect).collect();
        scratch.put(&content);
        assert_eq!(scratch.read_every_way(&recognised, dice), Some(wanted));
        damage(&mut content, dice);
        scratch.put(&content);
        scratch.read_every_way(if dice.bool() { &recognised } else { &escaping }, dice);
    });
}

fn object(dice: &mut Rng, depth: usize) -> Value {
    let mut keys = ["id", "name", "k", "quantity", "somethinglongerthansixteen"];
    dice.shuffle(&mut keys[2..]);
    let count = dice.usize(1..=5);
    let value = |key: &&str| {
        let value = match dice.u8(0..if depth < 2 { 7 } else { 6 }) {
            0 => Value::Null,
            1 => dice.bool().into(),
            2 => dice.i64(..).into(),
            3 => (dice.f64() * 1e-6).into(),
            4 => json!([text(dice), {"a": [1]}]),
            5 => text(dice).into(),
            _ => object(dice, depth + 1),
        };
        ((*key).to_owned(), value)
    };
    Value::Object(keys[..count].iter().map(value).collect())
}

fn flatten(path: &str, value: &Value, into: &mut Vec<(String, String)>) {
    match value {
        Value::Null => {}
        Value::Object(members) => members
            .iter()
            .for_each(|(key, member)| flatten(format!("{path}_{key}").trim_start_matches('_'), member, into)),
        Value::String(text) => into.push((path.to_owned(), text.clone())),
        other => into.push((path.to_owned(), other.to_string())),
    }
}

#[test]
fn json_agrees_with_serde_json_wherever_it_is_cut_and_survives_damage() {
    let source = source(&json!({"type": "json"}));
    for_each_seed(60, |dice, scratch| {
        let mut objects = vec![object(dice, 0)];
        for _ in 0..dice.usize(0..150) {
            let mut next = if dice.u8(..4) == 0 { object(dice, 0) } else { objects[objects.len() - 1].clone() };
            next["id"] = object(dice, 0)["id"].take();
            objects.push(next);
        }
        let (open, between, close) =
            *dice.choice(&[("", "\n", "\n"), ("", "\r\n", ""), ("[", ",\n", "]"), (" [", "\n,", "]\n")]).unwrap();
        let mut content =
            format!("{open}{}{close}", objects.iter().map(Value::to_string).collect::<Vec<_>>().join(between))
                .into_bytes();
        let expect = |(line, object)| {
            let mut cells = Vec::new();
            flatten("", object, &mut cells);
            cells.sort();
            (line, cells)
        };
        scratch.put(&content);
        assert_eq!(scratch.read_every_way(&source, dice), Some((1..).zip(&objects).map(expect).collect()));
        damage(&mut content, dice);
        scratch.put(&content);
        scratch.read_every_way(&source, dice);
    });
}
