//! Reads a body for a [`BodyInspector`], for every front end, and keeps what it has read.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::Frame;

use super::{BodyInspector, Inspection};

/// Data is copied into chunks of this size, because each received frame can keep a whole read buffer allocated.
const CHUNK_BYTES: usize = 64 * 1024;
/// Other tasks run after this many bytes have been processed.
const YIELD_INTERVAL_BYTES: usize = 32 * 1024;
/// The processing cost of a frame, in bytes, so that a flood of tiny frames yields too.
const FRAME_COST_BYTES: usize = 64;

/// The part of a body that was read for its inspection.
#[derive(Debug)]
pub struct BufferedBody<E> {
    /// The data, followed by the trailers if they were reached.
    pub frames: VecDeque<Frame<Bytes>>,
    /// How the body ended, or `None` if the rest of it is unread.
    pub end: Option<Result<(), E>>,
}

impl BodyInspector {
    /// Reads frames from `poll_frame` for as long as the inspection needs them. `record_size` is called with the
    /// total number of bytes allocated, whenever that changes.
    pub async fn read_body<E>(
        mut self,
        mut poll_frame: impl FnMut(&mut Context) -> Poll<Option<Result<Frame<Bytes>, E>>>,
        mut record_size: impl FnMut(usize),
    ) -> (Inspection, BufferedBody<E>) {
        let (mut frames, mut chunk, mut trailers, mut end) = (VecDeque::new(), Vec::new(), None, None);
        let mut processed_bytes = 0;
        while self.needs_data() && end.is_none() {
            match poll_fn(&mut poll_frame).await.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => {
                    append_data(&mut frames, &mut chunk, &data);
                    record_size(frames.len() * CHUNK_BYTES + chunk.capacity() + self.overhead_bytes());
                    self.handle_data_cooperatively(&data, &mut processed_bytes).await;
                }
                Some(Ok(Err(frame))) => (trailers, end) = (Some(frame), Some(Ok(()))),
                Some(Err(error)) => end = Some(Err(error)),
                None => end = Some(Ok(())),
            }
        }
        chunk.shrink_to_fit();
        frames.extend((!chunk.is_empty()).then(|| Frame::data(chunk.into())).into_iter().chain(trailers));
        (self.finish(matches!(end, Some(Ok(())))), BufferedBody { frames, end })
    }

    /// Inspects a whole body that is already in memory, and yields to other tasks between pieces.
    pub async fn inspect_bytes(mut self, body: &[u8]) -> Inspection {
        self.handle_data_cooperatively(body, &mut 0).await;
        self.finish(true)
    }

    /// `processed_bytes` counts the work since the last yield.
    async fn handle_data_cooperatively(&mut self, mut data: &[u8], processed_bytes: &mut usize) {
        loop {
            *processed_bytes += self.handle_data(&mut data) + FRAME_COST_BYTES;
            if *processed_bytes >= YIELD_INTERVAL_BYTES {
                *processed_bytes = 0;
                tokio::task::yield_now().await;
            }
            if data.is_empty() {
                return;
            }
        }
    }
}

/// Appends `data` to `chunk`, and moves each full chunk to `frames`. Capacity is at most twice the bytes received.
fn append_data(frames: &mut VecDeque<Frame<Bytes>>, chunk: &mut Vec<u8>, mut data: &[u8]) {
    while !data.is_empty() {
        let (piece, rest) = data.split_at(data.len().min(CHUNK_BYTES - chunk.len()));
        chunk.reserve_exact((chunk.len() + piece.len()).next_power_of_two() - chunk.len());
        chunk.extend_from_slice(piece);
        if chunk.len() == CHUNK_BYTES {
            frames.push_back(Frame::data(std::mem::take(chunk).into()));
        }
        data = rest;
    }
}
