//! Finds the source lines of addresses with gimli. No verdict depends on it.

#![forbid(unsafe_code)]

mod metered;

use std::collections::{BTreeSet, HashMap};
use std::panic::{catch_unwind, AssertUnwindSafe};

use gimli::{Dwarf, Error, LineProgramHeader, LineRow, Unit};
use metered::{Meter, Metered};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

const STEP_BYTES: usize = 256 << 10; // for a unit's headers, or for one row
const MAX_FILES: usize = 1 << 16; // a line program can add files as it runs

/// A row's addresses and line, its file's directory and name, and its unit's directory and name.
type Found<Text> = (Vec<u64>, u64, [Option<Text>; 4]);

struct Search<'a> {
    dwarf: Dwarf<Metered<'a>>,
    meter: &'a Meter,
    pending: BTreeSet<u64>,
    found: Vec<Found<Metered<'a>>>,
}

impl<'a> Search<'a> {
    fn all_units(&mut self) {
        let mut headers = self.dwarf.units();
        while !self.pending.is_empty() {
            self.meter.next_step();
            let Ok(Some(header)) = headers.next() else {
                return;
            };
            // A damaged unit costs only its own lines.
            let _ = self.dwarf.unit(header).and_then(|unit| self.unit(unit));
        }
    }

    fn unit(&mut self, mut unit: Unit<Metered<'a>>) -> gimli::Result<()> {
        let Some(program) = unit.line_program.take() else {
            return Ok(());
        };
        let mut rows = program.rows();
        let mut previous: Option<LineRow> = None;
        let mut discarded = false;
        while let Some((header, &row)) = rows.next_row()? {
            self.meter.next_step();
            match previous {
                // The linker leaves the lines of code that it dropped at address 0.
                None => discarded = row.address() == 0,
                Some(last) if !discarded => self.row(&unit, header, &last, row.address())?,
                Some(_) => {}
            }
            previous = (!row.end_sequence()).then_some(row);
            if self.pending.is_empty() || header.file_names().len() > MAX_FILES {
                break;
            }
        }
        Ok(())
    }

    fn row(
        &mut self,
        unit: &Unit<Metered<'a>>,
        header: &LineProgramHeader<Metered<'a>>,
        row: &LineRow,
        end: u64,
    ) -> gimli::Result<()> {
        let line = row.line().map_or(0, u64::from);
        if !(1..1 << 31).contains(&line) || end <= row.address() {
            return Ok(());
        }
        if self.pending.range(row.address()..end).next().is_none() {
            return Ok(());
        }
        let file = row.file(header).ok_or(Error::OffsetOutOfBounds)?;
        let name = self.dwarf.attr_string(unit, file.path_name())?;
        let directory = match file.directory(header) {
            _ if file.directory_index() == 0 => None, // that of the compilation
            value => Some(
                self.dwarf
                    .attr_string(unit, value.ok_or(Error::OffsetOutOfBounds)?)?,
            ),
        };
        let addresses: Vec<u64> = self.pending.range(row.address()..end).copied().collect();
        for address in &addresses {
            self.pending.remove(address);
        }
        self.found.push((
            addresses,
            line,
            [directory, Some(name), unit.comp_dir, unit.name],
        ));
        Ok(())
    }
}

/// Looks at no more than `budget` bytes, and cuts each text to `text_limit` bytes.
#[pyfunction]
fn find_lines<'py>(
    py: Python<'py>,
    sections: HashMap<String, Bound<'py, PyBytes>>,
    addresses: Vec<u64>,
    budget: usize,
    text_limit: usize,
) -> Vec<Found<Bound<'py, PyBytes>>> {
    let meter = Meter::new(budget, STEP_BYTES);
    let loaded = Dwarf::load(|id| {
        let bytes = sections
            .get(id.name())
            .map_or(&[][..], |section| section.as_bytes());
        Ok::<_, Error>(Metered::new(bytes, &meter))
    });
    let Ok(dwarf) = loaded else { return Vec::new() };
    let pending = addresses.into_iter().collect();
    let mut search = Search {
        dwarf,
        meter: &meter,
        pending,
        found: Vec::new(),
    };
    // Python would see a panic as a BaseException, which would cost the verdict and not only detail.
    let _ = catch_unwind(AssertUnwindSafe(|| search.all_units()));

    let text = |text: Option<Metered>| text.map(|text| PyBytes::new(py, text.head(text_limit)));
    let found = search.found.into_iter();
    found
        .map(|(addresses, line, texts)| (addresses, line, texts.map(text)))
        .collect()
}

#[pymodule]
fn _gimli(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(find_lines, module)?)
}
