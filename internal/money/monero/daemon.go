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

// A Daemon is a monerod.
type Daemon struct{ *Endpoint }

// An outcome is in every reply. One that is not OK has nothing else that can be believed.
type outcome struct {
	Status string
	// Untrusted is set if the daemon has passed the question on to somebody else's.
	Untrusted bool
}

func (d Daemon) check(o outcome, err error) error {
	if err == nil && o.Status != "OK" {
		return &Error{Server: d.name, Message: "its status is " + o.Status}
	}
	if err == nil && o.Untrusted {
		return &Error{Server: d.name, Message: "it answers from a bootstrap daemon, which cannot be trusted"}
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

// A Location is where a transaction is.
type Location struct {
	Place Place
	// Height is that of its block.
	Height uint64
}

// MaxLookups is how many transactions every daemon looks up in one call.
const MaxLookups = 100

// Locate returns where each of these transactions is, by its id.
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
			locations[tx.ID] = Location{InBlock, tx.Height}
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

// Spent returns InBlock if any of these inputs is spent there, and else InPool if any is there.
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

// Send broadcasts a transaction. Repeating that never pays twice.
func (d Daemon) Send(ctx context.Context, blob []byte) error {
	var r map[string]any
	// The sanity checks judge a wallet's choice of decoys, and it is too late for that.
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

// Forget takes a transaction, and any others, out of this daemon's pool. Other daemons keep them.
func (d Daemon) Forget(ctx context.Context, txid string, others ...string) error {
	var r outcome
	err := d.Call(ctx, "flush_txpool", Params{"txids": append([]string{txid}, others...)}, &r)
	return d.check(r, err)
}
