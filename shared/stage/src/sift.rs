//! Decides the fate of each row in a block: staged, skipped or quarantined. Only rows that stay teach types.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Field, Schema};
use landfall_domain::{ColumnType, Context, Error, lineage};
use landfall_formats::{Block, ReadError, Result, excerpt, text_array, trim};
use landfall_table::{RoaringBitmap, unkeyed};

use crate::faults::{Faults, Why};
use crate::lineage::Lineage;
use crate::rules::{Rule, Rules};
use crate::typing::{Basis, Profile, Typed, convert, recall};

/// A column's observed misfits in one round, once one of them has been news.
const LESSON: usize = 32;

/// A block's rows, sorted out.
pub struct Sifted {
    pub staged: RecordBatch,
    /// Which of the staged rows delete their key.
    pub deletes: RoaringBitmap,
    pub skipped: u64,
    pub faults: Faults,
    pub columns: Vec<Typed>,
    /// A condition could not be evaluated. It rejects the file, unless the types that it met are outgrown.
    pub failure: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Stays,
    Skipped,
    /// The value in this column does not fit.
    Misfit(u16),
    /// This one of the required columns is empty.
    Lacks(u16),
    /// This check is false.
    Fails(u16),
}

pub struct Sieve<'a, 'b> {
    rules: &'a Rules<'a>,
    block: &'a mut Block<'b>,
    names: Arc<[String]>,
    lineage: [ArrayRef; 4],
    columns: Vec<Typed>,
    fates: Vec<Fate>,
    failure: Option<String>,
}

impl<'a, 'b> Sieve<'a, 'b> {
    pub fn new(rules: &'a Rules<'a>, block: &'a mut Block<'b>, lineage: &mut Lineage<'_>) -> Self {
        let (names, fates, lineage) =
            (block.names.clone(), vec![Fate::Stays; block.rows()], lineage.columns(&block.lines));
        Self { rules, block, names, lineage, columns: Vec::new(), fates, failure: None }
    }

    /// Types the block, and adds what its good rows show to `profile`, which must have met its columns.
    pub fn sift(mut self, profile: &mut Arc<Profile>) -> Result<Sifted> {
        self.skip()?;
        let (before, skipped) = (profile.clone(), self.fates.clone());
        self.settle_types(profile, &skipped)?;
        if self.check()? && !Arc::ptr_eq(profile, &before) {
            let failed = |(fate, skip): (&Fate, Fate)| if matches!(fate, Fate::Fails(..)) { *fate } else { skip };
            let known: Vec<Fate> = self.fates.iter().zip(skipped).map(failed).collect();
            *profile = before;
            self.settle_types(profile, &known)?;
            self.check()?;
        }
        self.finish()
    }

    fn skip(&mut self) -> Result<()> {
        let Some(rule) = &self.rules.skip_when else { return Ok(()) };
        let mut texts = Vec::new();
        for (column, name) in self.names.iter().enumerate().filter(|(_, name)| rule.columns().contains(name)) {
            texts.push((name, Arc::new(text_array(self.block.cells(column)?, &[])?) as ArrayRef));
        }
        let find = |name: &str| {
            texts
                .iter()
                .find(|(own, _)| *own == name)
                .map(|(_, text)| text.clone())
                .or_else(|| self.lineage_column(name))
        };
        let skipped =
            rule.evaluate(self.fates.len(), find).map_err(|error| ReadError::Rejected(rule.failure(&error)))?;
        rows_where(&skipped, true).for_each(|row| self.fates[row] = Fate::Skipped);
        Ok(())
    }

    /// Types every column, again and again until the rows that stay have nothing more to teach.
    fn settle_types(&mut self, profile: &mut Arc<Profile>, known: &[Fate]) -> Result<()> {
        loop {
            for (column, reading) in profile.readings(self.names.iter()).into_iter().enumerate() {
                if self.columns.get(column).is_none_or(|typed| typed.reading != reading) {
                    let typed = convert(self.block, column, reading, &self.rules.spelling)?;
                    self.columns.splice(column..self.columns.len().min(column + 1), [typed]);
                }
            }
            self.fates.copy_from_slice(known);
            self.set_aside_hopeless()?;
            // Declared columns go first, so that a row which they refuse teaches the others nothing.
            if !self.learn(profile, |basis| basis == Basis::Declared)?
                && !self.learn(profile, |basis| basis != Basis::Declared)?
            {
                return Ok(());
            }
        }
    }

    /// Rows that no type or convention could save.
    fn set_aside_hopeless(&mut self) -> Result<()> {
        for (column, typed) in self.columns.iter().enumerate().filter(|(_, typed)| !typed.misfits.is_empty()) {
            let Some(family) = typed.reading.family().filter(|_| typed.reading.basis != Basis::Inferred) else {
                continue;
            };
            let (cells, declared) = (self.block.cells(column)?, typed.reading.is_declared());
            let mut last = None;
            for &row in &typed.misfits {
                let cell @ (text, kind) = cells.get(row as usize);
                let is_hopeless = recall(&mut last, cell, || {
                    let mut both = self.rules.spelling.read(trim(text), kind, family, declared).into_iter().flatten();
                    !both.any(|value| value.shape().is_some())
                });
                if is_hopeless {
                    condemn(&mut self.fates[row as usize], Fate::Misfit(column as u16));
                }
            }
        }
        let nullable = |name: &String, setting| {
            setting == "per" || (setting == "primary_key" && self.rules.source.nullable_keys.contains(name))
        };
        for (required, (name, _)) in
            self.rules.required().enumerate().filter(|(_, (name, setting))| !nullable(name, *setting))
        {
            let typed = self.names.iter().position(|own| own == name).map(|column| &self.columns[column]);
            for row in typed.map_or_else(|| Ok((0..self.fates.len()).collect()), empty_rows)? {
                condemn(&mut self.fates[row], Fate::Lacks(required as u16));
            }
        }
        Ok(())
    }

    /// Observes the misfits of some columns. If they hold no news, their rows are set aside.
    fn learn(&mut self, profile: &mut Arc<Profile>, chosen: impl Fn(Basis) -> bool) -> Result<bool> {
        let columns =
            || self.columns.iter().enumerate().filter(|(_, typed)| typed.relied && chosen(typed.reading.basis));
        let (mut learner, mut any_news) = (None, false);
        for (column, typed) in columns() {
            let (name, mut news) = (&self.names[column], false);
            let staying: Vec<usize> =
                typed.misfits.iter().map(|&row| row as usize).filter(|&row| self.fates[row] == Fate::Stays).collect();
            if staying.is_empty() && typed.reading.kind.is_some() {
                continue;
            }
            let learner = learner.get_or_insert_with(|| Profile::clone(profile));
            for (count, &row) in staying.iter().enumerate() {
                if news && count >= LESSON {
                    break;
                }
                let line = self.block.lines[row] as u64;
                let (text, kind) = self.block.cells(column)?.get(row);
                news |= learner.observe(name, line, trim(text), kind, &self.rules.spelling);
            }
            any_news |= news || (staying.is_empty() && learner.observe_words(name));
        }
        if let (true, Some(learner)) = (any_news, learner) {
            *profile = Arc::new(learner);
            return Ok(true);
        }
        for (column, typed) in columns() {
            typed.misfits.iter().for_each(|&row| condemn(&mut self.fates[row as usize], Fate::Misfit(column as u16)));
        }
        Ok(false)
    }

    fn lineage_column(&self, name: &str) -> Option<ArrayRef> {
        lineage::ALL.iter().position(|own| *own == name).map(|at| self.lineage[at].clone())
    }

    /// The rows on which a condition has this value. Only the rows that stay are looked at, as others may make it fail.
    fn rows_with(&mut self, rule: &Rule, value: bool) -> Result<Vec<usize>> {
        let staying: Vec<usize> = (0..self.fates.len()).filter(|&row| self.fates[row] == Fate::Stays).collect();
        let keep = self.keep();
        let find = |name: &str| {
            let own = self.names.iter().position(|own| own == name).map(|column| self.columns[column].array.clone());
            arrow::compute::filter(&own.or_else(|| self.lineage_column(name))?, &keep).ok()
        };
        Ok(match rule.evaluate(staying.len(), find) {
            Ok(result) => rows_where(&result, value).map(|at| staying[at]).collect(),
            Err(error) => {
                self.failure.get_or_insert_with(|| rule.failure(&error));
                Vec::new()
            }
        })
    }

    /// Applies the checks, and says whether any row failed.
    fn check(&mut self) -> Result<bool> {
        let mut any = false;
        self.failure = None;
        for (check, rule) in self.rules.checks.iter().enumerate() {
            for row in self.rows_with(rule, false)? {
                (self.fates[row], any) = (Fate::Fails(check as u16), true);
            }
        }
        Ok(any)
    }

    fn keep(&self) -> BooleanArray {
        arrow::buffer::BooleanBuffer::collect_bool(self.fates.len(), |row| self.fates[row] == Fate::Stays).into()
    }

    fn finish(mut self) -> Result<Sifted> {
        let deleted =
            self.rules.deleted_when.as_ref().map(|rule| self.rows_with(rule, true)).transpose()?.unwrap_or_default();
        let keep = self.keep();
        let gone: Vec<usize> = (!keep.values()).set_indices().collect();
        let deletes =
            deleted.into_iter().map(|row| (row - gone.partition_point(|&other| other < row)) as u32).collect();
        let bad: Vec<usize> = gone.iter().copied().filter(|&row| self.fates[row] != Fate::Skipped).collect();
        let (skipped, faults) = ((gone.len() - bad.len()) as u64, self.faults(&bad)?);
        let names = self.names.iter().map(String::as_str).chain(lineage::ALL);
        let arrays: Vec<ArrayRef> =
            self.columns.iter().map(|typed| typed.array.clone()).chain(self.lineage.clone()).collect();
        let fields: Vec<Field> =
            names.zip(&arrays).map(|(name, array)| Field::new(name, array.data_type().clone(), true)).collect();
        let mut staged = RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays).context("typing a block")?;
        if !gone.is_empty() {
            staged = filter_record_batch(&staged, &keep).context("typing a block")?;
        }
        Ok(Sifted { staged, deletes, skipped, faults, columns: self.columns, failure: self.failure })
    }

    fn faults(&mut self, rows: &[usize]) -> Result<Faults> {
        let mut faults = Faults { rows: Vec::new(), whys: Vec::new(), records: Arc::new(self.block.records(rows)?) };
        for (at, &row) in rows.iter().enumerate() {
            if at == 0 || !self.has_same_fault(rows[at - 1], row)? {
                faults.whys.push(self.why(row)?);
            }
            faults.rows.push((self.block.lines[row] as u64, faults.whys.len() - 1));
        }
        Ok(faults)
    }

    fn has_same_fault(&mut self, row: usize, other: usize) -> Result<bool> {
        Ok(match self.fates[row] {
            fate if fate != self.fates[other] => false,
            Fate::Misfit(column) => self.block.cells(column.into()).map(|cells| cells.get(row) == cells.get(other))?,
            fate => matches!(fate, Fate::Lacks(_)),
        })
    }

    fn why(&mut self, row: usize) -> Result<Why> {
        let (cause, reason) = match self.fates[row] {
            Fate::Misfit(column) => {
                let column = usize::from(column);
                let (name, (text, kind)) = (&self.names[column], self.block.cells(column)?.get(row));
                (
                    format!("misfit {name}"),
                    self.columns[column].reading.explain(name, trim(text), kind, &self.rules.spelling),
                )
            }
            Fate::Lacks(required) => {
                let (name, setting) =
                    self.rules.required().nth(required.into()).ok_or_else(|| Error::failed("no such key"))?;
                let remedy = if setting == "revision" { "" } else { ", or list the column in `nullable_keys`" };
                (format!("lacks {name}"), format!("{name} is empty, but `{setting}` needs it. Fill it in{remedy}"))
            }
            Fate::Fails(check) => {
                let (rule, mut values) = (&self.rules.checks[usize::from(check)], Vec::new());
                for (column, name) in self.names.iter().enumerate().filter(|(_, name)| rule.columns().contains(name)) {
                    values.push(format!("{name} is \"{}\"", excerpt(trim(self.block.cells(column)?.get(row).0))));
                }
                let (sql, values) = (&rule.sql, values.join(" and "));
                (
                    format!("check {check}"),
                    format!("the check `{sql}` is false, as {values}. Correct the row, or change `checks`"),
                )
            }
            Fate::Stays | Fate::Skipped => Default::default(),
        };
        Ok(Why { cause, reason })
    }
}

/// A row keeps its first fault.
fn condemn(fate: &mut Fate, to: Fate) {
    if *fate == Fate::Stays {
        *fate = to;
    }
}

fn rows_where(result: &BooleanArray, value: bool) -> impl Iterator<Item = usize> {
    result.iter().enumerate().filter(move |(_, found)| *found == Some(value)).map(|(row, _)| row)
}

/// The rows that hold nothing, as opposed to something that did not fit.
fn empty_rows(typed: &Typed) -> Result<Vec<usize>> {
    let mut rows: Vec<usize> =
        typed.array.logical_nulls().map_or(Vec::new(), |nulls| (!nulls.inner()).set_indices().collect());
    rows.retain(|&row| typed.misfits.binary_search(&(row as u32)).is_err());
    if typed.reading.kind == Some(ColumnType::Text) {
        let texts = unkeyed(&typed.array)?;
        let ends = texts.as_string::<i32>().value_offsets();
        if ends.array_windows().fold(false, |any, [start, end]| any | (start == end)) {
            rows.extend((0..texts.len()).filter(|&row| ends[row] == ends[row + 1]));
        }
    }
    Ok(rows)
}
