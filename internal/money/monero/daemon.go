package monero

import (
	"context"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/assay/assay/internal/money/xmr"
)

// A Daemon is a client of one monerod.
type Daemon struct{ *Endpoint }

// An outcome has the status fields that every reply of the daemon carries. Unless the status is OK, nothing else in the
// reply can be believed.
type outcome struct {
	Status string
	// Untrusted is set if the daemon has passed the call on to a bootstrap daemon that somebody else runs.
	Untrusted bool
}

// check returns the error of a call to the daemon. If the call itself succeeded, check returns an error unless the
// reply's outcome is OK and trusted.
func (d Daemon) check(o outcome, err error) error {
	if err == nil && o.Status != "OK" {
		return &Error{Server: d.name, Message: "its status is " + o.Status}
	}
	if err == nil && o.Untrusted {
		return &Error{Server: d.name, Message: "it answers from a bootstrap daemon, which cannot be trusted"}
	}
	return err
}

// A Tip describes the newest block of a daemon's chain.
type Tip struct {
	Network xmr.Network `json:"nettype"`
	// Height is the number of blocks in the chain, and Hash is the hash of the newest block.
	Height       uint64
	Hash         string `json:"top_block_hash"`
	Synchronized bool
}

// Tip returns the present tip of the daemon's chain.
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

// Extends reports whether the daemon's chain still has the block that was its tip earlier, so that no reorg has
// replaced that block. The chain must be at least as long as it was then.
func (d Daemon) Extends(ctx context.Context, earlier Tip) (bool, error) {
	var r struct {
		outcome
		Header struct{ Hash string } `json:"block_header"`
	}
	err := d.Call(ctx, "get_block_header_by_height", Params{"height": earlier.Height - 1}, &r)
	return r.Header.Hash == earlier.Hash, d.check(r.outcome, err)
}

// FeePerByte returns the network's lowest fee for one byte of a transaction, in piconero.
func (d Daemon) FeePerByte(ctx context.Context) (uint64, error) {
	var r struct {
		outcome
		Fee uint64
	}
	err := d.Call(ctx, "get_fee_estimate", nil, &r)
	return r.Fee, d.check(r.outcome, err)
}

// A Place says whether a transaction, or the spend of an input, is in a block, in the pool or nowhere.
type Place int

// The places have the numbers that the daemon gives to the spend of an input.
const (
	Nowhere Place = iota
	InBlock
	InPool
)

// A Location says where the daemon has a transaction.
type Location struct {
	Place Place
	// Height is the height of the transaction's block, if Place is InBlock.
	Height uint64
}

// MaxLookups is the number of transactions that every daemon looks up in one call.
const MaxLookups = 100

// Locate returns the location of each of the given transactions, by transaction id. It returns an error unless the
// daemon answers for every one of them.
func (d Daemon) Locate(ctx context.Context, txids ...string) (map[string]Location, error) {
	locations := map[string]Location{}
	for some := range slices.Chunk(txids, MaxLookups) {
		var r struct {
			outcome
			Txs []struct {
				ID     string `json:"tx_hash"`
				InPool bool   `json:"in_pool"`
				Height uint64 `json:"block_height"`
			}
			Missed []string `json:"missed_tx"`
		}
		err := d.Post(ctx, "get_transactions", Params{"txs_hashes": some, "prune": true}, &r)
		if err := d.check(r.outcome, err); err != nil {
			return nil, err
		}
		for _, txid := range r.Missed {
			locations[txid] = Location{Place: Nowhere}
		}
		for _, tx := range r.Txs {
			locations[tx.ID] = Location{Place: InBlock, Height: tx.Height}
			if tx.InPool {
				locations[tx.ID] = Location{Place: InPool}
			}
		}
	}
	for _, txid := range txids {
		if _, answered := locations[txid]; !answered {
			return nil, &Error{Server: d.name, Message: "nothing of " + txid}
		}
	}
	return locations, nil
}

// Spent says where the inputs with these key images are spent. It returns InBlock if a block spends any of them, InPool
// if only the pool does, and otherwise Nowhere.
func (d Daemon) Spent(ctx context.Context, keyImages []string) (Place, error) {
	const imagesPerCall = 1000
	spent := Nowhere
	for some := range slices.Chunk(keyImages, imagesPerCall) {
		var r struct {
			outcome
			Places []Place `json:"spent_status"`
		}
		err := d.Post(ctx, "is_key_image_spent", Params{"key_images": some}, &r)
		if err := d.check(r.outcome, err); err != nil {
			return Nowhere, err
		}
		if len(r.Places) != len(some) || slices.Min(r.Places) < Nowhere || slices.Max(r.Places) > InPool {
			message := fmt.Sprintf("%v, when asked whether %d inputs are spent", r.Places, len(some))
			return Nowhere, &Error{Server: d.name, Message: message}
		}
		if slices.Contains(r.Places, InBlock) {
			return InBlock, nil
		}
		if slices.Contains(r.Places, InPool) {
			spent = InPool
		}
	}
	return spent, nil
}

// Send broadcasts a signed transaction. Sending the same transaction again never pays twice.
func (d Daemon) Send(ctx context.Context, blob []byte) error {
	var r map[string]any
	// The daemon's sanity checks judge the wallet's choice of decoys, which cannot change once the transaction is
	// signed.
	params := Params{"tx_as_hex": hex.EncodeToString(blob), "do_sanity_checks": false}
	if err := d.Post(ctx, "send_raw_transaction", params, &r); err != nil {
		return err
	}
	if r["status"] == "OK" && r["not_relayed"] != true {
		return nil
	}
	var reasons []string
	if reason, _ := r["reason"].(string); reason != "" {
		reasons = append(reasons, reason)
	}
	for _, name := range slices.Sorted(maps.Keys(r)) {
		if r[name] == true {
			reasons = append(reasons, name)
		}
	}
	message := "the transaction is refused, for: " + strings.Join(reasons, ", ")
	if reasons == nil {
		message = fmt.Sprintf("the transaction is refused with the status %v and no reason, "+
			"as one is that has timed out of the pool", r["status"])
	}
	return &Error{Server: d.name, Message: message}
}

// Forget removes the given transactions from this daemon's pool. Other daemons keep them in their pools.
func (d Daemon) Forget(ctx context.Context, txid string, others ...string) error {
	var r outcome
	err := d.Call(ctx, "flush_txpool", Params{"txids": append([]string{txid}, others...)}, &r)
	return d.check(r, err)
}
