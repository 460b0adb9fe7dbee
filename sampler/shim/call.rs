//! One intercepted call: timing it, finding where it came from, and logging what it did.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use crate::abi::Mpi;
use crate::export::{Arg, Args, Export};
use crate::rank::{Rank, lock};
use crate::writer::{Event, Origin, Outcome};
use crate::{others, python, stack, sys};

/// What each thread keeps between its calls.
#[derive(Default)]
pub struct Thread {
    number: u64,
    mpi_ns: u64,
    stacks: stack::Cache,
    python: python::Cache,
    /// What the call under way did, for the trace.
    events: Vec<Event>,
    /// The requests given to the call under way, which overwrites those that it completes.
    pub requests: Vec<Arg>,
    /// Room for the statuses that the caller does not want.
    statuses: Vec<u64>,
}

thread_local! {
    /// Whether the thread is inside MPI, where further calls are the library's own; and its state.
    static LOCAL: (Cell<bool>, Cell<*mut Thread>) = const { (Cell::new(false), Cell::new(ptr::null_mut())) };
}

impl Thread {
    /// The state is freed through a pthread key: a destructor of Rust's would run before the `atexit` handlers from
    /// which programs still call MPI.
    #[cold]
    fn create(rank: &Rank) -> *mut Self {
        extern "C" fn free(thread: *mut c_void) {
            LOCAL.with(|(_, state)| state.set(ptr::null_mut()));
            // SAFETY: it is the box made below, and the thread no longer refers to it.
            drop(unsafe { Box::from_raw(thread.cast::<Thread>()) });
        }
        static KEY: OnceLock<Option<u32>> = OnceLock::new();
        let thread = Box::into_raw(Box::new(Self { number: rank.threads.fetch_add(1, Relaxed), ..Self::default() }));
        let mut key = 0;
        // SAFETY: `free` takes just such a pointer, and the key is used only once it has been made.
        unsafe {
            if let Some(key) = *KEY.get_or_init(|| (sys::pthread_key_create(&mut key, free) == 0).then_some(key)) {
                sys::pthread_setspecific(key, thread.cast());
            }
        }
        thread
    }
}

/// A call that is being counted.
pub struct Call<'a> {
    pub args: Args,
    pub rank: &'static Rank,
    pub mpi: &'static Mpi,
    pub thread: &'a mut Thread,
    /// Known once the call has run.
    pub origin: Origin,
    /// The size that the call is credited with.
    pub bytes: u64,
    export: &'static Export,
    result: c_int,
    start: u64,
    end: u64,
}

/// Runs when it is dropped, also by a C++ exception from the program's error handler.
struct OnExit<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnExit<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// The body of every exported function.
#[inline(never)]
pub fn intercept(export: &'static Export, args: &Args) -> c_int {
    LOCAL.with(|(inside, state)| {
        if inside.replace(true) {
            others::note_nested(export.function, args);
            return export.forward(args);
        }
        let _leave = OnExit(|| inside.set(false));
        match Rank::get() {
            Some(rank) => {
                if state.get().is_null() {
                    state.set(Thread::create(rank));
                }
                // SAFETY: the state is this thread's alone, and `inside` keeps a nested call from borrowing it too.
                Call::new(export, args, rank, unsafe { &mut *state.get() }).observe()
            }
            None => {
                let result = export.forward(args);
                if result == 0 && export.function.name.starts_with("MPI_Init") {
                    Rank::begin();
                }
                result
            }
        }
    })
}

impl<'a> Call<'a> {
    #[inline]
    fn new(export: &'static Export, args: &Args, rank: &'static Rank, thread: &'a mut Thread) -> Self {
        let origin = Origin { function: export.function, stack: 0, iteration: 0 };
        Self { args: *args, rank, mpi: rank.mpi, thread, origin, bytes: 0, export, result: 0, start: 0, end: 0 }
    }

    #[inline]
    fn observe(&mut self) -> c_int {
        (self.export.function.observe)(self);
        if self.end != 0 {
            let thread = &mut *self.thread;
            let ns = self.end - self.start;
            thread.mpi_ns += ns;
            let outcome = Outcome { thread: thread.number, thread_ns: thread.mpi_ns, start: self.start, ns };
            lock(&self.rank.writer).call(self.origin, self.bytes, outcome, &thread.events);
            thread.events.clear();
        }
        self.result
    }

    /// Makes the real call without counting it.
    pub fn pass(&mut self) {
        self.result = self.export.forward(&self.args);
    }

    /// Makes the real call, and tells whether it succeeded. Only then are its arguments known to be valid.
    #[inline(never)]
    pub fn run(&mut self) -> bool {
        self.start = sys::now();
        let calling_since = &self.rank.log.calling_since;
        calling_since.store(self.start, Relaxed);
        let returned = OnExit(|| calling_since.store(0, Relaxed));
        self.pass();
        drop(returned);
        self.end = sys::now();
        let native = self.thread.stacks.find(self.rank);
        let (stack, step) = self.thread.python.find(self.rank, native).unwrap_or((native.id, None));
        self.origin.stack = stack;
        self.origin.iteration = self.rank.iteration(step);
        self.result == 0
    }

    /// Runs a call whose last parameter takes `count` statuses, and gives them even if the caller ignores them.
    #[inline]
    pub fn run_for_statuses(&mut self, count: usize) -> Option<Arg> {
        let last = self.export.function.parameters.len() - 1;
        if self.args[last] == self.mpi.abi.status_ignore {
            let words = (count.max(1) * self.mpi.abi.status_ints).div_ceil(2);
            if self.thread.statuses.len() < words {
                self.thread.statuses.resize(words, 0);
            }
            self.args[last] = Arg(self.thread.statuses.as_mut_ptr() as usize);
        }
        self.run().then_some(self.args[last])
    }

    /// The last argument.
    pub fn last(&self) -> Arg {
        self.args[self.export.function.parameters.len() - 1]
    }

    /// A count passed by value.
    #[inline]
    pub fn count(&self, count: Arg) -> u64 {
        (if self.export.small.is_some() { count.0 as i64 } else { count.int().into() }).max(0) as u64
    }

    /// An element of an array of counts.
    pub fn count_at(&self, counts: Arg, index: usize) -> u64 {
        self.count(if self.export.small.is_some() { counts.at(index) } else { Arg(counts.at::<u32>(index) as usize) })
    }

    #[inline]
    pub fn size(&self, count: Arg, datatype: Arg) -> u64 {
        self.mpi.bytes(self.count(count), datatype)
    }

    #[inline]
    pub fn note(&mut self, event: Event) {
        self.thread.events.push(event);
    }
}
