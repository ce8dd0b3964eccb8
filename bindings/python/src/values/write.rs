//! From a value to a payload.

use std::mem;

use pyo3::{
    IntoPyObjectExt, create_exception,
    exceptions::{PyException, PyTypeError, PyValueError},
    prelude::*,
    types::{
        PyBool, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet, PyString, PyTuple,
    },
};

use super::{
    FORM_2, MAX_DEPTH, Map,
    capture::{Capture, GAP},
    digest_of, json,
    objects::{self, Any, Entry, entries, may_be_shared, with_utf8},
    shape::{Collection, Converted, Kind, Record, Shapes},
};
use crate::interpreter::call;

/// The deepest value that a build which knows only form 1 is sure to read.
const MAX_FORM_1_DEPTH: usize = 200;
/// Python may be set to refuse decimal numbers of over 640 digits, which is 2126 bits.
const MAX_DECIMAL_BITS: usize = 2000;
/// An immutable value up to this size is written again, since form 1 has no references.
const MAX_REPEATED_BYTES: usize = 1024;
/// A capture writes a shorter text at once, since to hold it would take as much room.
const MIN_HELD_BYTES: usize = 8;

create_exception!(
    raftwright._native,
    UnencodableError,
    PyException,
    "Its arguments are the cause, and the steps from the outermost value to the one at fault."
);

/// Encodes a value, in form 1 if that is exact.
///
/// With `form_1`, an object is written once for each reference to it, and a value that needs form 2
/// even so is an error. With `sorts_sets`, a set is written alike in every process.
#[pyfunction]
#[pyo3(signature = (value, classes, form_1, sorts_sets = false))]
pub fn dumps<'py>(
    value: Any<'py>,
    classes: Any<'py>,
    form_1: bool,
    sorts_sets: bool,
) -> PyResult<Bound<'py, PyBytes>> {
    let sorting = sorts_sets.then(|| classes.clone());
    let mut writer = Writer { sorting, only_form_1: form_1, ..Writer::new(classes) };
    let start = writer.payload(&value)?;
    Ok(PyBytes::new(value.py(), &writer.out[start..]))
}

/// Gives what writes the value as it is now, however it changes meanwhile.
#[pyfunction]
pub fn capture_of<'py>(value: Any<'py>, classes: Any<'py>) -> PyResult<Capture> {
    let mut writer = Writer { held: Some(Vec::new()), ..Writer::new(classes) };
    let start = writer.payload(&value)?;
    writer.out.drain(..start);
    Ok(Capture::new(writer.out, writer.held.unwrap_or_default()))
}

struct Writer<'py> {
    out: Vec<u8>,
    /// For a capture, the values that belong in the gaps of `out`, and their length in all.
    held: Option<Vec<Py<PyAny>>>,
    held_bytes: usize,
    shapes: Shapes<'py>,
    /// The classes, if sets are to be sorted.
    sorting: Option<Any<'py>>,
    only_form_1: bool,
    is_form_2: bool,
    depth: usize,
    /// How many objects have a number.
    count: usize,
    /// The numbers of objects that may come again, by address. The entry keeps its object alive.
    numbers: Map<usize, (usize, Any<'py>)>,
    /// The numbers of the objects that have begun and not ended, in rising order.
    open: Vec<usize>,
    /// The first number inside the innermost value that is built from finished parts.
    opaque_from: usize,
    /// After an error, the way to it from the inside out.
    steps: Vec<(&'static str, Option<Any<'py>>)>,
}

impl<'py> Writer<'py> {
    fn new(classes: Any<'py>) -> Self {
        Self {
            out: Vec::with_capacity(256),
            held: None,
            held_bytes: 0,
            shapes: Shapes::new(classes),
            sorting: None,
            only_form_1: false,
            is_form_2: false,
            depth: 0,
            count: 0,
            numbers: Map::default(),
            open: Vec::new(),
            opaque_from: 0,
            steps: Vec::new(),
        }
    }

    /// Writes the outermost value, and tells where in `out` its payload starts.
    fn payload(&mut self, value: &Any<'py>) -> PyResult<usize> {
        let py = value.py();
        self.out.extend(FORM_2);
        match self.value(value, true) {
            Ok(()) => Ok(if self.is_form_2 { 0 } else { FORM_2.len() }),
            Err(cause) if cause.is_instance_of::<PyException>(py) => {
                self.steps.reverse();
                let steps = mem::take(&mut self.steps).into_py_any(py)?;
                Err(UnencodableError::new_err((cause.into_value(py), steps)))
            }
            Err(interrupt) => Err(interrupt),
        }
    }

    /// About how long the payload is so far.
    fn len(&self) -> usize {
        self.out.len() + self.held_bytes
    }

    /// In a capture, leaves a gap for a long value. Says whether it did.
    fn hold(&mut self, value: &Any<'py>, len: usize) -> bool {
        let Some(held) = self.held.as_mut().filter(|_| len >= MIN_HELD_BYTES) else { return false };
        held.push(value.clone().unbind());
        self.out.push(GAP);
        self.held_bytes += len;
        true
    }

    /// `may_repeat` says that the value's owner may be written again.
    fn value(&mut self, value: &Any<'py>, may_repeat: bool) -> PyResult<()> {
        if self.scalar(value)? {
            return Ok(());
        }
        let may_repeat = !self.only_form_1 && (may_repeat || may_be_shared(value));
        if may_repeat && let Some(&(number, _)) = self.numbers.get(&value.as_ptr().addr()) {
            return self.reference(number);
        }
        self.descend()?;
        self.container(value, may_repeat)?;
        self.depth -= 1;
        Ok(())
    }

    fn descend(&mut self) -> PyResult<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(PyValueError::new_err(format!(
                "it is nested over {MAX_DEPTH} deep; keep linked objects in a dict, and link them \
                 by their keys"
            )));
        }
        if self.depth > MAX_FORM_1_DEPTH { self.need_form_2() } else { Ok(()) }
    }

    fn need_form_2(&mut self) -> PyResult<()> {
        self.is_form_2 = true;
        if self.only_form_1 { Err(PyValueError::new_err("it needs form 2")) } else { Ok(()) }
    }

    /// Writes the value if it is a scalar, and says whether it was.
    fn scalar(&mut self, value: &Any<'py>) -> PyResult<bool> {
        if let Ok(text) = value.cast_exact::<PyString>() {
            self.text(text)?;
        } else if value.is_exact_instance_of::<PyInt>() {
            self.integer(value)?;
        } else if let Ok(float) = value.cast_exact::<PyFloat>() {
            json::write_float(&mut self.out, float.value());
        } else if value.is_none() {
            self.out.extend(b"null");
        } else if let Ok(truth) = value.cast_exact::<PyBool>() {
            self.out.extend(if truth.is_true() { "true" } else { "false" }.bytes());
        } else if let Ok(bytes) = value.cast_exact::<PyBytes>() {
            if !self.hold(value, bytes.as_bytes().len()) {
                json::write_bytes(&mut self.out, bytes.as_bytes());
            }
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn text(&mut self, text: &Bound<'py, PyString>) -> PyResult<()> {
        if self.held.is_some() && text.to_str().is_ok_and(|it| self.hold(text, it.len())) {
            return Ok(());
        }
        let is_json = with_utf8(text, |utf8| json::write_text(&mut self.out, utf8))?;
        if is_json { Ok(()) } else { self.need_form_2() }
    }

    fn integer(&mut self, value: &Any<'py>) -> PyResult<()> {
        if let Ok(small) = value.extract::<i64>() {
            json::write_number(&mut self.out, small);
        } else if value.call_method0("bit_length")?.extract::<usize>()? <= MAX_DECIMAL_BITS {
            self.out.extend(value.str()?.to_str()?.bytes());
        } else {
            self.out.extend(format!("{{\"$int\":\"{}\"}}", objects::hex(value)?).bytes());
        }
        Ok(())
    }

    fn reference(&mut self, number: usize) -> PyResult<()> {
        if number < self.opaque_from && self.open.binary_search(&number).is_ok() {
            return Err(PyValueError::new_err(
                "it holds itself by way of a frozenset or an `Encoder`, which are built from \
                 finished parts; use a set or a dataclass there, or link by a key",
            ));
        }
        self.out.extend(b"{\"$ref\":");
        json::write_number(&mut self.out, number);
        self.out.push(b'}');
        self.need_form_2()
    }

    fn container(&mut self, value: &Any<'py>, may_repeat: bool) -> PyResult<()> {
        if let Ok(list) = value.cast_exact::<PyList>() {
            self.begin(value, may_repeat);
            self.array(list.iter().map(Ok), "item", false)?;
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            self.begin(value, may_repeat);
            self.dict(dict)?;
        } else if value.is_exact_instance_of::<PySet>() {
            self.begin(value, may_repeat);
            self.out.extend(b"{\"$set\":");
            self.members(value, false)?;
            self.out.push(b'}');
        } else if value.is_exact_instance_of::<PyTuple>()
            || value.is_exact_instance_of::<PyFrozenSet>()
        {
            return self.immutable(value, may_repeat);
        } else {
            return self.shaped(value, may_repeat);
        }
        self.open.pop();
        Ok(())
    }

    /// Numbers an object that is made empty and then filled.
    fn begin(&mut self, value: &Any<'py>, may_repeat: bool) {
        self.open.push(self.count);
        self.number(value, may_repeat);
    }

    fn number(&mut self, value: &Any<'py>, is_remembered: bool) {
        if is_remembered {
            self.numbers.insert(value.as_ptr().addr(), (self.count, value.clone()));
        }
        self.count += 1;
    }

    fn immutable(&mut self, value: &Any<'py>, may_repeat: bool) -> PyResult<()> {
        let start = self.len();
        if let Ok(tuple) = value.cast_exact::<PyTuple>() {
            self.out.extend(b"{\"$tuple\":");
            self.array(tuple.iter().map(Ok), "item", may_repeat)?;
        } else {
            let outer = mem::replace(&mut self.opaque_from, self.count);
            self.out.extend(b"{\"$frozenset\":");
            self.members(value, may_repeat)?;
            self.opaque_from = outer;
        }
        self.out.push(b'}');
        self.number(value, may_repeat && self.len() - start > MAX_REPEATED_BYTES);
        Ok(())
    }

    /// Writes a part of a value. If that fails, it notes the step that leads to the part.
    fn part(
        &mut self,
        part: &Any<'py>,
        may_repeat: bool,
        step: &'static str,
        label: impl FnOnce() -> Option<Any<'py>>,
    ) -> PyResult<()> {
        self.value(part, may_repeat).inspect_err(|_| self.steps.push((step, label())))
    }

    /// Ends a sequence of items, each of which has a comma after it.
    fn end(&mut self, bracket: u8) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }

    fn array(
        &mut self,
        items: impl Iterator<Item = PyResult<Any<'py>>>,
        step: &'static str,
        may_repeat: bool,
    ) -> PyResult<()> {
        self.out.push(b'[');
        for (index, item) in items.enumerate() {
            let item = item?;
            self.part(&item, may_repeat, step, || index.into_bound_py_any(item.py()).ok())?;
            self.out.push(b',');
        }
        self.end(b']');
        Ok(())
    }

    fn members(&mut self, set: &Any<'py>, may_repeat: bool) -> PyResult<()> {
        let Some(classes) = &self.sorting else {
            return self.array(set.try_iter()?, "member", may_repeat);
        };
        let keyed = set.try_iter()?.map(|member| {
            let member = member?;
            Ok((sort_key(&member, classes)?, member))
        });
        let mut keyed = keyed.collect::<PyResult<Vec<_>>>()?;
        keyed.sort_by(|a, b| a.0.cmp(&b.0));
        self.array(keyed.into_iter().map(|(_, member)| Ok(member)), "member", may_repeat)
    }

    fn dict(&mut self, dict: &Bound<'py, PyDict>) -> PyResult<()> {
        if !has_plain_keys(dict)? {
            self.out.extend(b"{\"$dict\":");
            self.pairs(entries(dict))?;
            self.out.push(b'}');
            return Ok(());
        }
        self.out.push(b'{');
        for entry in entries(dict) {
            let (key, item) = entry?;
            self.named(&key, &item, "item")?;
        }
        self.end(b'}');
        Ok(())
    }

    fn named(&mut self, name: &Any<'py>, item: &Any<'py>, step: &'static str) -> PyResult<()> {
        self.text(name.cast()?)?;
        self.out.push(b':');
        self.part(item, false, step, || Some(name.clone()))?;
        self.out.push(b',');
        Ok(())
    }

    fn pairs(&mut self, entries: impl Iterator<Item = Entry<'py>>) -> PyResult<()> {
        self.out.push(b'[');
        for entry in entries {
            let (key, item) = entry?;
            self.out.push(b'[');
            self.part(&key, false, "key", || None)?;
            self.out.push(b',');
            self.part(&item, false, "item", || Some(key.clone()))?;
            self.out.extend(b"],");
        }
        self.end(b']');
        Ok(())
    }

    fn shaped(&mut self, value: &Any<'py>, may_repeat: bool) -> PyResult<()> {
        let shape = self.shapes.of(value)?;
        self.need_form_2()?;
        self.out.push(b'{');
        self.text(&shape.tag)?;
        self.out.push(b':');
        match &shape.kind {
            Kind::Record(record) => self.record(value, record, may_repeat)?,
            Kind::Collection(collection) => self.collection(value, collection, may_repeat)?,
            Kind::Converted(converted) => self.converted(value, converted, may_repeat)?,
        }
        self.out.push(b'}');
        Ok(())
    }

    fn record(&mut self, value: &Any<'py>, record: &Record<'py>, may_repeat: bool) -> PyResult<()> {
        self.begin(value, may_repeat);
        self.out.push(b'{');
        let mut required = 0;
        for name in &record.slots {
            if let Some(item) = objects::slot(value, &name)? {
                required += usize::from(record.required.contains(&name)?);
                self.named(&name, &item, "attribute")?;
            }
        }
        if record.has_dict {
            for entry in entries(&objects::dict_of(value)?) {
                let (name, item) = entry?;
                let is_required = record.required.contains(&name)?;
                required += usize::from(is_required);
                if is_required || !record.skipped.contains(&name)? {
                    self.named(&name, &item, "attribute")?;
                }
            }
        }
        if required < record.required.len() {
            let cause = "a field that has no default is not set; set it, or give it a default";
            return Err(PyTypeError::new_err(cause));
        }
        self.end(b'}');
        self.open.pop();
        Ok(())
    }

    fn collection(
        &mut self,
        value: &Any<'py>,
        shape: &Collection<'py>,
        may_repeat: bool,
    ) -> PyResult<()> {
        self.out.push(b'[');
        self.value(&call(&shape.head, (value,))?, false)?;
        self.out.push(b',');
        self.begin(value, may_repeat);
        if !shape.is_mapping {
            self.array(value.try_iter()?, "item", false)?;
        } else if shape.is_ordered {
            self.pairs(objects::items(value)?)?;
        } else {
            self.pairs(entries(value.cast()?))?;
        }
        self.open.pop();
        self.out.push(b']');
        Ok(())
    }

    fn converted(
        &mut self,
        value: &Any<'py>,
        shape: &Converted<'py>,
        may_repeat: bool,
    ) -> PyResult<()> {
        let (start, outer) = (self.len(), self.opaque_from);
        let state = call(&shape.encode, (value,))?;
        if shape.is_opaque {
            self.opaque_from = self.count;
            self.part(&state, true, "encoded", || None)?;
            self.opaque_from = outer;
        } else {
            self.part(&state, false, "fields", || None)?;
        }
        let is_large = self.len() - start > MAX_REPEATED_BYTES;
        self.number(value, may_repeat && (shape.is_mutable || is_large));
        Ok(())
    }
}

/// A member's digest. One with an `Encoder` has none, and is sorted by what that gives.
fn sort_key<'py>(member: &Any<'py>, classes: &Any<'py>) -> PyResult<Vec<u8>> {
    let key = digest_of(member.clone(), classes.clone()).map(|it| it.0.to_be_bytes().to_vec());
    let is_fault = |error: &PyErr| error.is_instance_of::<PyException>(member.py());
    match key {
        Err(error) if is_fault(&error) => {
            match dumps(member.clone(), classes.clone(), false, false) {
                Ok(encoded) => Ok(encoded.as_bytes().to_vec()),
                // Writing it fails too, and tells where.
                Err(error) if is_fault(&error) => Ok(Vec::new()),
                Err(interrupt) => Err(interrupt),
            }
        }
        key => key,
    }
}

/// Whether the dict can be a JSON object: its keys are text, and the first cannot pass for a tag.
fn has_plain_keys(dict: &Bound<'_, PyDict>) -> PyResult<bool> {
    for (index, entry) in entries(dict).enumerate() {
        let Ok(key) = entry?.0.cast_into_exact::<PyString>() else { return Ok(false) };
        if index == 0 && with_utf8(&key, |utf8| utf8.starts_with(b"$"))? {
            return Ok(false);
        }
    }
    Ok(true)
}
