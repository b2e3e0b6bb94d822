use super::results::MIN_REUSED_RESULT;
use super::*;
use crate::dtype::DType;

fn arenas(limit: usize) -> Arenas {
    Arenas::new(limit, Duration::from_secs(3600)).unwrap()
}

fn lease(arenas: &Arenas, arena: usize, tensors: usize) -> Result<Lease<'_>> {
    arenas.lease(Peak { arena, tensors }, &RunOptions::default())
}

fn eventually(condition: impl Fn() -> bool) {
    assert!((0..60_000).any(|_| {
        thread::sleep(Duration::from_millis(1));
        condition()
    }));
}

#[test]
fn an_arena_is_reused_while_it_is_large_enough() {
    let arenas = arenas(usize::MAX);
    lease(&arenas, 8192, 0).unwrap().arena()[0] = 7;
    assert_eq!(lease(&arenas, 100, 0).unwrap().arena()[0], 7);
    assert_eq!(lease(&arenas, 1 << 20, 0).unwrap().arena()[0], 0);
    assert_eq!(arenas.stats(), MemoryStats { idle_bytes: 1 << 20, ..Default::default() });
}

#[test]
fn a_large_result_takes_the_room_of_one_that_was_dropped() {
    let (arenas, size) = (arenas(usize::MAX), MIN_REUSED_RESULT);
    let lease = lease(&arenas, 0, 0).unwrap();
    let mut first = lease.result(DType::U8, &[size]).unwrap();
    first.bytes_mut()[0] = 7;
    let second = lease.result(DType::U8, &[size]).unwrap();
    assert_eq!(second.as_bytes()[0], 0);
    drop(first);
    assert_eq!(lease.result(DType::U8, &[size + 1]).unwrap().as_bytes()[0], 7);
    drop(lease.result(DType::U8, &[8 * size]));
    assert_eq!(arenas.stats().idle_bytes, 8 * size);
}

#[test]
fn an_idle_arena_is_given_back() {
    let arenas = Arenas::new(usize::MAX, Duration::from_millis(1)).unwrap();
    drop(lease(&arenas, 8192, 0).unwrap());
    eventually(|| arenas.stats().idle_bytes == 0);
}

#[test]
fn memory_that_the_system_refuses_is_an_error() {
    let arenas = arenas(usize::MAX);
    assert!(matches!(lease(&arenas, 1 << 61, 0), Err(Error::ResourceExhausted(_))));
    assert_eq!(arenas.stats(), MemoryStats::default());
}

#[test]
fn idle_arenas_make_way() {
    let arenas = arenas(1000);
    drop([lease(&arenas, 500, 0).unwrap(), lease(&arenas, 500, 0).unwrap()]);
    let _running = lease(&arenas, 100, 800).unwrap();
    assert_eq!(arenas.stats(), MemoryStats { running_bytes: 900, ..Default::default() });
}

#[test]
fn a_small_run_does_not_pass_a_large_one_that_waits() {
    let (arenas, order) = (arenas(1000), Mutex::new(Vec::new()));
    let running = lease(&arenas, 600, 0).unwrap();
    thread::scope(|scope| {
        for (ahead, bytes) in [900, 200].into_iter().enumerate() {
            let (arenas, order) = (&arenas, &order);
            scope.spawn(move || {
                let _lease = lease(arenas, bytes, 0).unwrap();
                order.lock().unwrap().push(bytes);
            });
            eventually(|| arenas.stats().waiting_runs == ahead + 1);
        }
        drop(running);
    });
    assert_eq!(order.into_inner().unwrap(), [900, 200]);
}

#[test]
fn a_run_that_is_cancelled_leaves_the_line() {
    let arenas = arenas(1000);
    let _running = lease(&arenas, 600, 0).unwrap();
    let options = RunOptions { is_cancelled: Some(&|| true), ..Default::default() };
    let outcome = arenas.lease(Peak { arena: 600, tensors: 0 }, &options);
    assert!(matches!(outcome, Err(Error::Cancelled)));
    assert_eq!(arenas.stats().waiting_runs, 0);
}

#[test]
fn a_later_segment_fails_rather_than_waits() {
    let arenas = arenas(1000);
    let (_other, mut own) = (lease(&arenas, 600, 0).unwrap(), lease(&arenas, 300, 0).unwrap());
    own.renew(Peak { arena: 300, tensors: 100 }).unwrap();
    let outcome = own.renew(Peak { arena: 500, tensors: 0 });
    assert!(matches!(outcome, Err(Error::MemoryBusy { needed: 500, available: 400 })));
}
