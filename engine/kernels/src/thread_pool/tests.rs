use super::*;

#[test]
fn every_task_runs_once_whoever_else_holds_a_slot() {
    let pool = ThreadPool::new(4).unwrap();
    let client = || {
        for tasks in (0..200).map(|round| round % 23) {
            let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
            pool.enter().run(tasks, |task, _| _ = runs[task].fetch_add(1, Relaxed));
            assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
        }
    };
    for clients in [1, 2, 7] {
        thread::scope(|scope| (0..clients).for_each(|_| _ = scope.spawn(client)));
    }
}

#[test]
fn a_lone_run_gets_every_thread() {
    // Each task waits for the others, so this ends only if three threads take one each.
    let all = std::sync::Barrier::new(3);
    let leaders = AtomicUsize::new(0);
    let pool = ThreadPool::new(3).unwrap();
    pool.enter().run(3, |_, _| _ = leaders.fetch_add(all.wait().is_leader().into(), Relaxed));
    assert_eq!(leaders.into_inner(), 1);
}

#[test]
fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
    let pool = ThreadPool::new(3).unwrap();
    let failing = AssertUnwindSafe(|| pool.enter().run(9, |task, _| assert_ne!(task, 8)));
    assert!(panic::catch_unwind(failing).is_err());
    let sum = AtomicUsize::new(0);
    pool.enter().run(9, |task, _| _ = sum.fetch_add(task, Relaxed));
    assert_eq!(sum.into_inner(), 36);
}

#[test]
fn no_panic_is_dropped_while_tasks_are_under_way() {
    /// A panic payload. If its `drop` panicked, it would unwind a thread out of a job that others
    /// still borrow.
    struct Payload(Arc<Shared>, Arc<AtomicUsize>);

    impl Drop for Payload {
        fn drop(&mut self) {
            let slot = &self.0.slots[0];
            let over = slot.job.load(SeqCst).is_null() && thread::current().name() == Some("owner");
            self.1.fetch_add(over.into(), Relaxed);
        }
    }

    let (pool, all) = (ThreadPool::new(3).unwrap(), std::sync::Barrier::new(3));
    let dropped_afterwards = Arc::new(AtomicUsize::new(0));
    let task = |_, _: &mut Scratch| {
        all.wait();
        panic::resume_unwind(Box::new(Payload(pool.shared.clone(), dropped_afterwards.clone())))
    };
    let owner = || drop(panic::catch_unwind(AssertUnwindSafe(|| pool.enter().run(3, task))));
    thread::scope(|scope| {
        _ = thread::Builder::new().name("owner".into()).spawn_scoped(scope, owner)
    });
    assert_eq!(dropped_afterwards.load(Relaxed), 3);
}

#[test]
fn other_work_gets_the_only_slot_between_two_tasks() {
    struct Once<'a>(&'a ThreadPool, &'a Mutex<Vec<&'static str>>);

    impl Preemption for Once<'_> {
        fn take(&self) -> Option<Box<dyn FnOnce() + '_>> {
            let work = || self.0.enter().run(1, |_, _| self.1.lock().unwrap().push("short"));
            (self.1.lock().unwrap().len() == 1).then(|| Box::new(work) as _)
        }
    }

    let (pool, order) = (ThreadPool::new(1).unwrap(), Mutex::default());
    let once = Once(&pool, &order);
    let mut parallel = pool.enter();
    parallel.preemption = Some(&once);
    parallel.run(2, |_, _| order.lock().unwrap().push("long"));
    assert_eq!(*order.lock().unwrap(), ["long", "short", "long"]);
}

#[test]
fn a_thief_takes_the_far_half_and_goes_on_in_order() {
    let all = [Shard::default(), Shard::default()];
    shards::deal(&all, 12);
    let claimed = Vec::from_iter(std::iter::from_fn(|| shards::claim(&all, 0)));
    assert_eq!(claimed, [0, 1, 2, 3, 4, 5, 9, 10, 11, 7, 8, 6]);
    shards::deal(&all, 4);
    assert_eq!(Vec::from_iter(std::iter::from_fn(|| shards::claim(&all, 5))), [1, 0, 3, 2]);
}

#[test]
fn simulated_threads_run_every_task_on_the_callers() {
    let (pool, caller, runs) =
        (ThreadPool::simulated(64), thread::current().id(), Mutex::new(Vec::new()));
    pool.enter().run(150, |task, _| runs.lock().unwrap().push((task, thread::current().id())));
    let mut runs = runs.into_inner().unwrap();
    runs.sort_by_key(|&(task, _)| task);
    assert_eq!(runs, Vec::from_iter((0..150).map(|task| (task, caller))));
}
