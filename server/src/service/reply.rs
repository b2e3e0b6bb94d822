//! The memory of a reply, which counts from before its run until it has been written to the socket.

use std::sync::Arc;

use bytes::Bytes;
use sampan_engine::Reservation;

use super::admission::{AdmissionPermit, UnreadReply};
use super::{MessageReservation, Result};

/// The room for a reply that is being encoded.
pub struct ReplyMemory {
    held: Held,
    /// How much of it the outputs and their encodings take so far.
    used: usize,
    /// All that is needed once the outputs are gone, if the reply does not hold on to them.
    unshared: Option<usize>,
}

enum Held {
    /// A run's outputs stay where the engine left them.
    Engine(Reservation),
    Messages(MessageReservation),
}

/// Keeps an encoded reply counted for as long as any of its chunks exists.
#[derive(Clone)]
pub struct ReplyGuard(#[expect(dead_code, reason = "it is held to be dropped")] Arc<Sending>);

/// A reply's guards. The memory is dropped first, so that a request that waited finds it free.
type Sending = (ReplyMemory, Option<UnreadReply>);

impl ReplyMemory {
    /// `reservation` covers the outputs of `output_bytes`, and the copies that were foreseen.
    pub(super) fn of_run(reservation: Reservation, output_bytes: usize) -> Self {
        Self { held: Held::Engine(reservation), used: output_bytes, unshared: None }
    }

    /// The room for a reply whose outputs `reservation` covers.
    pub fn of_message(reservation: MessageReservation) -> Self {
        Self { used: reservation.bytes(), held: Held::Messages(reservation), unshared: None }
    }

    /// Makes sure of room for `more` bytes, before they are allocated.
    pub fn reserve(&mut self, more: usize) -> Result<()> {
        let total = self.used.saturating_add(more);
        match &mut self.held {
            Held::Engine(reservation) => reservation.try_grow_to(total)?,
            Held::Messages(reservation) => {
                reservation.grow(total.saturating_sub(reservation.bytes()))?
            }
        }
        self.used = total;
        Ok(())
    }

    /// Says that the reply takes `bytes`, and shares nothing with the outputs.
    pub fn replace_with(&mut self, bytes: usize) {
        self.unshared = Some(bytes);
    }

    /// Ends the request whose reply this holds. The outputs must have been dropped. A document has
    /// no `turn`, as its pages have taken their own.
    pub(super) fn finish(mut self, turn: Option<AdmissionPermit>) -> ReplyGuard {
        let needed = self.unshared.unwrap_or(usize::MAX);
        let (bytes, room) = match &mut self.held {
            Held::Engine(reservation) => {
                reservation.shrink_to(needed);
                (reservation.bytes(), reservation.unreserved_bytes())
            }
            Held::Messages(reservation) => {
                reservation.set(needed.min(reservation.bytes()));
                (reservation.bytes(), reservation.free_bytes())
            }
        };
        let unread = turn.map(|turn| turn.finish(bytes, room));
        ReplyGuard(Arc::new((self, unread)))
    }
}

impl ReplyGuard {
    pub fn attach(&self, chunk: Bytes) -> Bytes {
        struct Chunk(Bytes, #[expect(dead_code, reason = "it is held to be dropped")] ReplyGuard);

        impl AsRef<[u8]> for Chunk {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        Bytes::from_owner(Chunk(chunk, self.clone()))
    }
}
