"""Where each pod belongs. The roster passes every change on to the ledger and the backlog."""
