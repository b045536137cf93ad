package monero

import (
	"context"
	"encoding/hex"
	"maps"
	"slices"
	"strings"

	"github.com/assay/assay/internal/xmr"
)

// A Daemon is a monerod.
type Daemon struct{ *Endpoint }

// An outcome is in every reply. One that is not OK has nothing else that can be believed.
type outcome struct{ Status string }

func (d Daemon) check(o outcome, err error) error {
	if err == nil && o.Status != "OK" {
		return &Error{Server: d.name, Message: "its status is " + o.Status}
	}
	return err
}

// A Tip is the end of a daemon's chain.
type Tip struct {
	Network xmr.Network `json:"nettype"`
	// Height is the number of blocks, and Hash is the last one's.
	Height       uint64
	Hash         string `json:"top_block_hash"`
	Synchronized bool
}

// Tip returns the present one.
func (d Daemon) Tip(ctx context.Context) (Tip, error) {
	var r struct {
		outcome
		Tip
	}
	err := d.Call(ctx, "get_info", nil, &r)
	if r.Network == "fakechain" {
		r.Network = xmr.Regtest
	}
	return r.Tip, d.check(r.outcome, err)
}

// Extends reports whether the chain still has what was its tip. It must be as long.
func (d Daemon) Extends(ctx context.Context, earlier Tip) (bool, error) {
	var r struct {
		outcome
		Header struct{ Hash string } `json:"block_header"`
	}
	err := d.Call(ctx, "get_block_header_by_height", Params{"height": earlier.Height - 1}, &r)
	return r.Header.Hash == earlier.Hash, d.check(r.outcome, err)
}

// FeePerByte returns the network's lowest.
func (d Daemon) FeePerByte(ctx context.Context) (uint64, error) {
	var r struct {
		outcome
		Fee uint64
	}
	err := d.Call(ctx, "get_fee_estimate", nil, &r)
	return r.Fee, d.check(r.outcome, err)
}

// A Place is where a transaction, or the spend of an input, is.
type Place int

// The places, by the daemon's numbers.
const (
	Nowhere Place = iota
	InBlock
	InPool
)

// Find returns where a transaction is, and the height of its block.
func (d Daemon) Find(ctx context.Context, txid string) (_ Place, height uint64, err error) {
	var r struct {
		outcome
		Txs []struct {
			InPool bool   `json:"in_pool"`
			Height uint64 `json:"block_height"`
		}
		Missed []string `json:"missed_tx"`
	}
	err = d.Post(ctx, "get_transactions", Params{"txs_hashes": []string{txid}, "prune": true}, &r)
	switch err = d.check(r.outcome, err); {
	case err != nil || slices.Contains(r.Missed, txid):
		return Nowhere, 0, err
	case len(r.Txs) != 1:
		return Nowhere, 0, &Error{Server: d.name, Message: "nothing of " + txid}
	case r.Txs[0].InPool:
		return InPool, 0, nil
	}
	return InBlock, r.Txs[0].Height, nil
}

// Spent returns InBlock if any of these inputs is spent there, and else InPool if any is there.
func (d Daemon) Spent(ctx context.Context, keyImages []string) (Place, error) {
	var r struct {
		outcome
		Places []Place `json:"spent_status"`
	}
	err := d.Post(ctx, "is_key_image_spent", Params{"key_images": keyImages}, &r)
	for _, place := range []Place{InBlock, InPool} {
		if slices.Contains(r.Places, place) {
			return place, d.check(r.outcome, err)
		}
	}
	return Nowhere, d.check(r.outcome, err)
}

// Send broadcasts a transaction. It is safe to repeat.
func (d Daemon) Send(ctx context.Context, blob []byte) error {
	var r map[string]any
	// The sanity checks judge a wallet's choice of decoys, and it is too late for that.
	if err := d.Post(ctx, "send_raw_transaction", Params{"tx_as_hex": hex.EncodeToString(blob), "do_sanity_checks": false}, &r); err != nil || r["status"] == "OK" {
		return err
	}
	maps.DeleteFunc(r, func(_ string, value any) bool { return value != true })
	return &Error{Server: d.name, Message: "the transaction is refused, for: " + strings.Join(slices.Sorted(maps.Keys(r)), ", ")}
}
