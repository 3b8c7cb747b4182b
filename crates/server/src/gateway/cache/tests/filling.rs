//! Bodies on their way in.

use std::time::Duration;

use http_body::Frame;
use http_body_util::BodyExt;
use tokio::sync::mpsc;
use tokio::task::LocalSet;
use tokio::time::{Instant, sleep};

use super::*;
use crate::gateway::cache::Tap;
use crate::gateway::cache::fill::{Fill, Source};
use crate::gateway::cache::purge::Purge;
use crate::runtime::{BoxError, Client};

const SMALL: &str = "cache: {size: 64KiB, max_entry_size: 32KiB}";

#[derive(Debug)]
struct Feed(mpsc::UnboundedReceiver<Frame<Bytes>>);

impl http_body::Body for Feed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: std::pin::Pin<&mut Self>,
        cx: &mut std::task::Context,
    ) -> std::task::Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        self.0.poll_recv(cx).map(|frame| frame.map(Ok))
    }
}

impl Source for Feed {
    fn account_to(&mut self, _: &Client) {}
}

/// A fill whose upstream has sent so many bytes, and sends no more once the sender is dropped.
fn begin(
    cache: &Cache,
    url: &str,
    length: Option<u64>,
    sent: usize,
) -> (mpsc::UnboundedSender<Frame<Bytes>>, Tap) {
    let (ticket, (upstream, frames)) = (cache.ticket(url), mpsc::unbounded_channel());
    vec![7; sent].chunks(1000).for_each(|piece| upstream.send(Frame::data(piece.to_vec().into())).unwrap());
    let fill = Fill::new(describe(FRESH), length, &ticket).unwrap();
    (upstream, fill.start(Feed(frames), ticket, HeaderMap::new()))
}

async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

#[tokio::test(start_paused = true)]
async fn bodies_count_while_they_are_filled_and_stored() {
    let test = async {
        let cache = cache(SMALL);
        let fills = ["x/a/1", "y/a/2", "z/a/3"].map(|url| begin(&cache, url, None, 25_000));
        settle().await;
        assert!((25_000..=64 << 10).contains(&cache.view().bytes));
        for (upstream, tap) in fills {
            drop(upstream);
            assert_eq!(tap.collect().await.unwrap().to_bytes(), vec![7; 25_000]);
        }
        let being_sent = cache.get("x/a/1").unwrap().body.read_from(0);
        assert!(cache.get("z/a/3").is_none() && cache.purge(Purge::All).is_ok());
        assert_eq!(cache.view().bytes, 0);
        assert_eq!(being_sent.collect().await.unwrap().to_bytes(), vec![7; 25_000]);
    };
    LocalSet::new().run_until(test).await;
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_short_or_has_trailers_is_passed_on_and_not_stored() {
    let test = async {
        let cache = cache(SMALL);
        let (upstream, short) = begin(&cache, "x/a/1", Some(10), 9);
        drop(upstream);
        assert!(short.collect().await.is_err());
        let (upstream, trailed) = begin(&cache, "x/a/2", None, 9);
        upstream.send(Frame::trailers(headers("x-sum: 1"))).unwrap();
        drop(upstream);
        assert_eq!(trailed.collect().await.unwrap().trailers(), Some(&headers("x-sum: 1")));
        assert_eq!(cache.view().entries, 0);
    };
    LocalSet::new().run_until(test).await;
}

#[tokio::test(start_paused = true)]
async fn nobody_waits_long_for_a_stream_with_no_end() {
    let test = async {
        let (cache, started) = (cache(SMALL), Instant::now());
        let (upstream, tap) = begin(&cache, "x/a", None, 9);
        let Boarding::Wait(mut follower) = cache.board("x/a", Errand::Miss) else {
            panic!("it did not wait")
        };
        follower.changed().await.unwrap();
        assert_eq!((started.elapsed().as_secs(), cache.ticket("x/a").leads), (5, false));
        drop((follower, tap));
        upstream.closed().await;
        assert_eq!(started.elapsed().as_secs(), 7);
    };
    LocalSet::new().run_until(test).await;
}
