//! Random settings, and random files for them: repeats, ties, deletes, late revisions, bad rows, widening types, and
//! files that are overwritten, grown, sent again or broken.

use std::fmt::Write;

use fastrand::Rng;
use landfall_domain::settings::Strategy;
use landfall_domain::{BatchId, Project, Time};
use landfall_store::{Notice, Version};
use serde_json::json;

pub const SOURCE: &str = "t";
pub const STRATEGIES: [Strategy; 5] =
    [Strategy::LatestOnly, Strategy::ScdType2, Strategy::Snapshot, Strategy::AppendOnly, Strategy::None];

#[derive(Debug, Clone, Copy)]
pub struct Setup {
    pub strategy: Strategy,
    pub has_key: bool,
    pub has_revision: bool,
    pub has_deletes: bool,
    pub per_group: bool,
    pub deletion_vectors: bool,
    /// Rows of group `b` are skipped.
    pub skips: bool,
}

impl Setup {
    pub fn random(strategy: Strategy, dice: &mut Rng) -> Self {
        let has_key = matches!(strategy, Strategy::LatestOnly | Strategy::ScdType2) || dice.bool();
        Self {
            strategy,
            has_key,
            has_revision: dice.u8(..4) > 0,
            has_deletes: has_key && !matches!(strategy, Strategy::AppendOnly | Strategy::None) && dice.u8(..4) > 0,
            per_group: strategy == Strategy::Snapshot && dice.bool(),
            deletion_vectors: dice.bool(),
            skips: false,
        }
    }

    pub fn project(self) -> Project {
        let revision = if self.strategy == Strategy::Snapshot { "day" } else { "rev" };
        let mut source = json!({
            "path": "t/{day}/*.csv",
            "strategy": self.strategy,
            "checks": ["amt >= 0"],
            "deletion_vectors": self.deletion_vectors,
        });
        let optional = [
            (self.has_key, "primary_key", "id"),
            (self.has_revision, "revision", revision),
            (self.has_deletes, "deleted_when", "op = 'D'"),
            (self.per_group, "per", "grp"),
            (self.skips, "skip_when", "grp = 'b'"),
        ];
        optional.into_iter().filter(|(is_set, ..)| *is_set).for_each(|(_, name, value)| source[name] = value.into());
        let files = [
            ("landfall.yml", json!({"sources": {SOURCE: source}, "keep_releases": 2}).to_string()),
            ("models/by_group.sql", "SELECT grp, count(*) AS n FROM {{ ref('t') }} GROUP BY grp".to_owned()),
            ("models/total.sql", "SELECT count(*) AS n FROM {{ ref('t') }}".to_owned()),
        ];
        Project::new(files.into_iter().map(|(path, text)| (path.to_owned(), text)).collect()).unwrap()
    }
}

/// What a file's `note` column holds. The first file to have values in it decides its type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notes {
    Absent,
    Numbers,
    Words,
}

#[derive(Debug, Clone)]
pub struct Row {
    pub id: u8,
    pub revision: f64,
    /// A negative one fails the source's check.
    pub amount: f64,
    pub group: char,
    /// Hours since 1970.
    pub seen: i64,
    pub is_delete: bool,
    pub note: String,
}

/// One version of one landing file.
#[derive(Debug, Clone)]
pub struct Upload {
    pub version: Version,
    pub day: u8,
    pub notes: Notes,
    /// It has fractions and times of day, so it widens the columns.
    is_wide: bool,
    pub rows: Vec<Row>,
    /// It ends in an unclosed quote.
    pub is_broken: bool,
    pub content: String,
}

impl Upload {
    pub fn id(&self) -> BatchId {
        BatchId::new(SOURCE, &self.version.file, &self.version.name, self.version.ordinal)
    }

    pub fn notice(&self) -> Notice {
        Notice { file: self.version.file.clone(), version: Some(self.version.name.clone()) }
    }

    fn add_rows(&mut self, count: usize, keys: u8, dice: &mut Rng) {
        let step = if self.is_wide { 0.5 } else { 1.0 };
        for _ in 0..count {
            self.rows.push(Row {
                id: dice.u8(..keys),
                revision: f64::from(dice.u8(8..12)) + if self.is_wide && dice.u8(..4) == 0 { step } else { 0.0 },
                amount: f64::from(dice.i16(-40..900)) * step,
                group: dice.char('a'..='c'),
                seen: 24 * dice.i64(20_000..20_003) + if self.is_wide { dice.i64(0..24) } else { 0 },
                is_delete: dice.u8(..6) == 0,
                note: match self.notes {
                    Notes::Absent => String::new(),
                    Notes::Numbers => dice.u8(..).to_string(),
                    Notes::Words => format!("w{}", dice.u8(..)),
                },
            });
        }
    }

    fn render(&self) -> String {
        let with_note = |note: &str| if self.notes == Notes::Absent { String::new() } else { format!(",{note}") };
        let mut text = format!("id,rev,amt,grp,seen,op{}\n", with_note("note"));
        for Row { id, revision, amount, group, seen, is_delete, note } in &self.rows {
            let (point, spelling) = if self.is_wide { (".0", "%F %T") } else { ("", "%F") };
            let seen = Time::from_timestamp(seen * 3600, 0).unwrap().format(spelling);
            let op = if *is_delete { 'D' } else { 'U' };
            writeln!(text, "{id}{point},{revision},{amount},{group},{seen},{op}{}", with_note(note)).unwrap();
        }
        text + if self.is_broken { "1,9,\"cut off\n" } else { "" }
    }
}

/// `count` uploads of up to `most_rows` new rows each, in the order of their rank.
pub fn random_uploads(count: usize, most_rows: usize, dice: &mut Rng) -> Vec<Upload> {
    let (mut uploads, mut second) = (Vec::<Upload>::new(), 1_770_000_000);
    let keys = dice.u8(2..=(most_rows * 2).min(200) as u8);
    for number in 0..count {
        second += dice.i64(0..2);
        let (day, arrived_at) = (dice.u8(9..=11), Time::from_timestamp(second, 0).unwrap());
        let file = format!("t/{day}/{}.csv", dice.char('a'..='c'));
        let version = Version { file, name: format!("v{number}"), arrived_at, ordinal: 0, bytes: 0 };
        let notes = [Notes::Absent, Notes::Absent, Notes::Numbers, Notes::Numbers, Notes::Words][dice.usize(..5)];
        let (is_wide, is_broken) = (dice.u8(..5) == 0, dice.u8(..14) == 0);
        let mut next = Upload { version, day, notes, is_wide, rows: Vec::new(), is_broken, content: String::new() };
        let (mut new_rows, choice) = (dice.usize(0..=most_rows), dice.u8(..10));
        if let Some(earlier) = dice.choice(&uploads).filter(|_| choice < 6) {
            // 0 is the same bytes under any name, 1 under the same name, 2 and 3 grow a file, 4 and 5 overwrite one.
            if choice > 0 {
                (next.version.file, next.day) = (earlier.version.file.clone(), earlier.day);
            }
            if choice < 4 {
                next = Upload { version: next.version, day: next.day, ..earlier.clone() };
                new_rows *= usize::from(choice >= 2);
            }
        }
        next.add_rows(new_rows, keys, dice);
        next.content = next.render();
        let is_twin =
            |other: &&Upload| (&other.version.file, other.version.arrived_at) == (&next.version.file, arrived_at);
        next.version.ordinal = uploads.iter().filter(is_twin).count() as u16;
        next.version.bytes = next.content.len() as u64;
        uploads.push(next);
    }
    uploads.sort_by_key(|upload| (upload.version.arrived_at, upload.version.file.clone(), upload.version.ordinal));
    uploads
}
