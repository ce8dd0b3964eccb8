//! A state machine that is written in Python. It calls the package's `Adaptor`.

use std::{io::Read, sync::Arc};

use parking_lot::Mutex;
use pyo3::{
    prelude::*,
    types::{PyBytes, PyList},
};
use raftwright::{
    ApplicationKind, Digest, DigestPart, Fatal, OutputCodec, Outputs, Snapshot, StateMachine,
};

use crate::{
    command::{Command, Position},
    interpreter::{self, Held, Instance, call},
    lent::Lent,
    once::intern,
    results::{Object, refusal},
};

/// A clone calls the same object.
#[derive(Clone)]
pub struct Hosted {
    /// It is locked only under the GIL, and emptied when the node's threads have been joined.
    pub adaptor: Arc<Mutex<Option<Py<PyAny>>>>,
    pub node: Instance,
}

impl Hosted {
    /// Runs `run` on the adaptor. An exception from it fails the node.
    fn call_back<T>(&self, run: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>) -> Result<T, Fatal> {
        self.attempt("fail", run)
    }

    /// Runs `run` on the adaptor, whose method `report` puts any exception into words.
    fn attempt<T>(
        &self,
        report: &str,
        run: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>,
    ) -> Result<T, Fatal> {
        let result = interpreter::enter(|py| {
            let adaptor = self.adaptor.lock().as_ref()?.bind(py).clone();
            Some(self.node.call_back(py, || run(&adaptor)).map_err(|error| {
                let exception = error.into_value(py);
                let words = adaptor.getattr(report).and_then(|it| call(&it, (exception,)));
                let words = words.and_then(|words| words.extract::<String>());
                Fatal::new(words.as_deref().unwrap_or("an exception that cannot be shown"))
            }))
        });
        result.flatten().unwrap_or_else(|| Err(Fatal::new("the interpreter is exiting")))
    }

    /// What `write` writes, when the snapshot thread calls it with a file.
    fn stream(&self, report: &'static str, write: Held) -> Snapshot {
        let hosted = self.clone();
        Snapshot::stream(move |to| {
            hosted.attempt(report, |adaptor| {
                let write = write.into_bound(adaptor.py());
                Lent::writer(adaptor.py(), to, |to| call(&write, (to,)).map(drop))
            })
        })
    }

    /// The signatures of a `Replicated` object's methods. Other machines have none.
    fn signatures(&self) -> Option<String> {
        self.call_back(|adaptor| adaptor.getattr("interface")?.extract()).ok().flatten()
    }
}

impl StateMachine for Hosted {
    type Output = Held;

    fn apply(&mut self, _: raftwright::Command<'_>) -> Result<Held, Fatal> {
        Err(Fatal::new("the node calls `apply_batch` instead"))
    }

    fn apply_batch(
        &mut self,
        commands: &[raftwright::Command<'_>],
        outputs: &mut Outputs<'_, Held>,
    ) -> Result<(), Fatal> {
        self.call_back(|adaptor| {
            let py = adaptor.py();
            interpreter::keep_thread_state(py);
            let commands = commands.iter().map(|command| Command::of(py, command));
            let apply_batch = adaptor.getattr(intern!(py, "apply_batch"))?;
            if !apply_batch.is_none() {
                let made = call(&apply_batch, (PyList::new(py, commands)?,))?.try_iter()?;
                let is_stepwise = adaptor.getattr(intern!(py, "is_stepwise"))?.is_truthy()?;
                while !(is_stepwise && outputs.is_halted())
                    && let Some(output) = interpreter::next(&made)?
                {
                    outputs.push(Held::new(output));
                }
                return Ok(());
            }
            let (apply, refusal) = (adaptor.getattr(intern!(py, "apply"))?, refusal(py)?);
            for command in commands {
                if outputs.is_halted() {
                    break;
                }
                outputs.push(Held::new(match call(&apply, (command,)) {
                    Err(error) if error.is_instance(py, refusal) => {
                        error.into_value(py).into_bound(py).into_any()
                    }
                    result => result?,
                }));
            }
            Ok(())
        })
    }

    fn output_codec(&self) -> Option<OutputCodec<Held>> {
        let (encoder, decoder) = (self.clone(), self.clone());
        let encode = move |output: &Held, to: &mut Vec<u8>| {
            encoder.attempt("fail_request", |adaptor| {
                let py = adaptor.py();
                let encoded = call(&adaptor.getattr(intern!(py, "encode"))?, (output.bind(py),))?;
                to.extend_from_slice(encoded.cast::<PyBytes>()?.as_bytes());
                Ok(())
            })
        };
        let decode = move |encoded: &[u8]| {
            decoder.attempt("fail_request", |adaptor| {
                call(&adaptor.getattr("decode")?, (encoded,)).map(Held::new)
            })
        };
        Some(OutputCodec::new(encode, decode))
    }

    fn query(&self, query: &[u8]) -> Result<Vec<u8>, Fatal> {
        let is_librarys_thread = !interpreter::has_thread_state();
        let answer = self.attempt("fail_request", |adaptor| {
            if is_librarys_thread {
                interpreter::keep_thread_state(adaptor.py());
            }
            let answer = call(&adaptor.getattr(intern!(adaptor.py(), "query"))?, (query,))?;
            Ok(answer.extract::<Option<&[u8]>>()?.map(<[u8]>::to_vec))
        });
        answer?.ok_or_else(Fatal::no_query)
    }

    fn snapshot(&self) -> Result<Snapshot, Fatal> {
        self.attempt("fail_snapshot", |adaptor| {
            let write = call(&adaptor.getattr("snapshot")?, ())?;
            Ok(self.stream("fail_snapshot", Held::new(write)))
        })
    }

    fn digest(&self) -> Result<Option<Digest>, Fatal> {
        self.attempt("fail_digest", |adaptor| {
            let digest = call(&adaptor.getattr("digest")?, ())?;
            Ok(if digest.is_none() {
                None
            } else if let Ok(bytes) = digest.cast::<PyBytes>() {
                Some(Digest::bytes(bytes.as_bytes()))
            } else if digest.is_callable() {
                Some(self.stream("fail_digest", Held::new(digest)).into())
            } else {
                let parts = digest.extract::<Vec<(String, u64, u64)>>()?.into_iter();
                Some(Digest::parts(parts.map(|(name, scheme, hash)| DigestPart {
                    name,
                    scheme,
                    hash,
                })))
            })
        })
    }

    fn kind(&self) -> ApplicationKind {
        self.signatures().map_or(ApplicationKind::Custom, |_| ApplicationKind::Replicated)
    }

    fn interface(&self) -> String {
        self.signatures().unwrap_or_default()
    }

    fn restore(&mut self, from: &mut dyn Read) -> Result<(), Fatal> {
        self.call_back(|adaptor| {
            interpreter::keep_thread_state(adaptor.py());
            let restore = adaptor.getattr("restore")?;
            Lent::reader(adaptor.py(), from, |from| call(&restore, (from,)).map(drop))
        })
    }

    fn durable_position(&self) -> Result<Option<raftwright::Position>, Fatal> {
        self.call_back(|adaptor| {
            let position = call(&adaptor.getattr("durable_position")?, ())?;
            Ok(position.extract::<Option<Position>>()?.map(|position| position.0))
        })
    }
}

/// What the proposer gets: the output, a `Refusal`, or the exception that one carries.
pub fn output(py: Python<'_>, output: Held) -> Object<'_> {
    let output = output.into_bound(py);
    if output.get_type().is_subclass(refusal(py)?)? {
        let carried = output.getattr("_carried")?;
        return Err(PyErr::from_value(if carried.is_none() { output } else { carried }));
    }
    Ok(output)
}
