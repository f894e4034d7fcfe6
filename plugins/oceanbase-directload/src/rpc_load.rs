//! A load by RPC, whose rows are sent while the next are made.

use tidewire_obkv_client::{Failure, Load, Rows};
use tidewire_sdk::{Error, Result};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use crate::rows::Piece;

/// A batch, in pieces of the default size.
const QUEUED_PIECES: usize = 4;

/// Dropping it aborts the load.
pub struct RpcLoad {
    pieces: mpsc::Sender<Piece>,
    /// Sending ends at once when this is dropped.
    wanted: oneshot::Sender<()>,
    sender: JoinHandle<Result<Load, Failure>>,
}

impl RpcLoad {
    pub fn new(mut load: Load) -> Self {
        let ((pieces, mut queue), (wanted, unwanted)) = (mpsc::channel(QUEUED_PIECES), oneshot::channel());
        let sender = tokio::spawn(async move {
            let send_all = async {
                while let Some(Piece { rows, bytes }) = queue.recv().await {
                    load.insert(Rows { count: rows, bytes: &bytes }).await?;
                }
                Ok::<_, Failure>(())
            };
            tokio::select! {
                sent = send_all => sent?,
                _ = unwanted => {}
            }
            Ok(load)
        });
        Self { pieces, wanted, sender }
    }

    /// A failure may be that of an earlier piece.
    pub async fn send(&mut self, piece: Piece) -> Result<()> {
        match self.pieces.send(piece).await {
            Ok(()) => Ok(()),
            Err(_) => {
                join(&mut self.sender).await.and(Err(Error::stop("a load ended before its rows did", "Report this")))
            }
        }
    }

    pub async fn commit(mut self) -> Result<()> {
        drop(self.pieces);
        Ok(join(&mut self.sender).await?.commit().await?)
    }

    pub async fn abort(mut self) {
        drop(self.wanted);
        if let Ok(load) = join(&mut self.sender).await {
            load.abort().await;
        }
    }
}

async fn join(sender: &mut JoinHandle<Result<Load, Failure>>) -> Result<Load> {
    Ok(sender.await.map_err(|error| Error::stop(format!("a load ended: {error}"), "Report this"))??)
}
