package monero

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
)

// A Wallet is a client of a monero-wallet-rpc that has its wallet open. It uses only the wallet's first account.
type Wallet struct{ *Endpoint }

// These are the error codes of monero-wallet-rpc that a Wallet acts on.
const (
	codeAddressIndexOutOfBounds = -15
	codeTxNotPossible           = -16
	codeNotEnoughMoney          = -17
	codeTxTooLarge              = -18
	codeNotEnoughUnlockedMoney  = -37
	codeAttributeNotFound       = -45
)

// Refresh has the wallet catch up with its daemon, and returns the wallet's height. Until a refresh succeeds, anything
// that the wallet reports may be stale.
func (w Wallet) Refresh(ctx context.Context) (uint64, error) {
	if err := w.Call(ctx, "refresh", nil, nil); err != nil {
		return 0, err
	}
	return w.Height(ctx)
}

// Height returns the number of blocks that the wallet has scanned. The height can rise without Refresh, since the
// wallet also scans by itself now and then.
func (w Wallet) Height(ctx context.Context) (uint64, error) {
	var r struct{ Height uint64 }
	err := w.Call(ctx, "get_height", nil, &r)
	return r.Height, err
}

// Rescan has the wallet scan the whole chain again, to find payments to addresses that it did not know of before.
func (w Wallet) Rescan(ctx context.Context) error { return w.Call(ctx, "rescan_blockchain", nil, nil) }

// Address returns the wallet's address with this index. If the wallet has no such address yet, Address makes addresses
// until it has.
func (w Wallet) Address(ctx context.Context, index uint32) (string, error) {
	for {
		var r struct{ Addresses []struct{ Address string } }
		err := w.Call(ctx, "get_address", Params{"address_index": []uint32{index}}, &r)
		if err == nil && len(r.Addresses) == 1 {
			return r.Addresses[0].Address, nil
		} else if !hasCode(err, codeAddressIndexOutOfBounds) {
			return "", cmp.Or(err, fmt.Errorf("the wallet has not given its address %d", index))
		}
		const mostAtOnce = 64
		if err := w.Call(ctx, "create_address", Params{"count": mostAtOnce}, nil); err != nil {
			return "", err
		}
	}
}

// Note returns the text that SetNote has stored in the wallet under a name, or "" if there is none.
func (w Wallet) Note(ctx context.Context, name string) (string, error) {
	var r struct{ Value string }
	err := w.Call(ctx, "get_attribute", Params{"key": name}, &r)
	if hasCode(err, codeAttributeNotFound) {
		return "", nil
	}
	return r.Value, err
}

// SetNote stores a text in the wallet under a name. The text survives a crash only once Save has returned.
func (w Wallet) SetNote(ctx context.Context, name, text string) error {
	return w.Call(ctx, "set_attribute", Params{"key": name, "value": text}, nil)
}

// Save writes the wallet's state to its file.
func (w Wallet) Save(ctx context.Context) error { return w.Call(ctx, "store", nil, nil) }

// Count returns the number that SetCount has stored in the wallet under a name, or 0 if there is none.
func (w Wallet) Count(ctx context.Context, name string) (uint32, error) {
	text, err := w.Note(ctx, name)
	count, _ := strconv.ParseUint(text, 10, 32)
	return uint32(count), err
}

// SetCount stores a number in the wallet under a name, and saves the wallet's state to its file.
func (w Wallet) SetCount(ctx context.Context, name string, count uint32) error {
	if err := w.SetNote(ctx, name, fmt.Sprint(count)); err != nil {
		return err
	}
	return w.Save(ctx)
}

// A Balance is what a wallet holds, and how much of that it can spend now.
type Balance struct {
	Total    uint64 `json:"balance"`
	Unlocked uint64 `json:"unlocked_balance"`
}

// Balance returns the wallet's balance, counting only the transactions that are in blocks.
func (w Wallet) Balance(ctx context.Context) (b Balance, err error) {
	err = w.Call(ctx, "get_balance", Params{"strict": true}, &b)
	return b, err
}

// A Transfer is the total that one transaction sent to one of the wallet's addresses.
type Transfer struct {
	TxID   string
	Amount uint64
	// Height is the height of the transaction's block, or 0 while the transaction is in the pool.
	Height     uint64
	UnlockTime uint64 `json:"unlock_time"`
	Locked     bool
	To         struct{ Minor uint32 } `json:"subaddr_index"`
}

// Incoming returns the transfers to the wallet that are in blocks above this height, and those that are in the pool.
func (w Wallet) Incoming(ctx context.Context, above uint64) ([]Transfer, error) {
	var r struct{ In, Pool []Transfer }
	params := Params{"in": true, "pool": true, "filter_by_height": true, "min_height": above}
	err := w.Call(ctx, "get_transfers", params, &r)
	return append(r.In, r.Pool...), err
}

// A Spend is a transaction that the wallet has sent.
type Spend struct {
	TxID string
	// Amount is what the transaction sent to other wallets, and Fee is the network's fee on top of that.
	Amount, Fee uint64
	Height      uint64
	// Timestamp is the Unix time of the transaction's block, in seconds.
	Timestamp int64
}

// Outlay returns all that the transaction took from the wallet.
func (s Spend) Outlay() uint64 { return s.Amount + s.Fee }

// Outgoing returns what the wallet has sent in blocks above this height, the oldest first.
func (w Wallet) Outgoing(ctx context.Context, above uint64) ([]Spend, error) {
	var r struct{ Out []Spend }
	err := w.Call(ctx, "get_transfers", Params{"out": true, "filter_by_height": true, "min_height": above}, &r)
	slices.SortFunc(r.Out, func(a, b Spend) int {
		return cmp.Or(cmp.Compare(a.Height, b.Height), cmp.Compare(a.TxID, b.TxID))
	})
	return r.Out, err
}

// Unspent returns the amounts of the wallet's outputs that no block has spent, by their key images.
func (w Wallet) Unspent(ctx context.Context) (map[string]uint64, error) {
	var r struct {
		Transfers []struct {
			KeyImage string `json:"key_image"`
			Amount   uint64
		}
	}
	err := w.Call(ctx, "incoming_transfers", Params{"transfer_type": "available"}, &r)
	amounts := map[string]uint64{}
	for _, t := range r.Transfers {
		amounts[t.KeyImage] = t.Amount
	}
	return amounts, err
}

// MaxDestinations is the largest number of destinations that a transaction can have, besides its change.
const MaxDestinations = 15

// A Destination is one address that a transaction pays, with the amount in piconero.
type Destination struct {
	Address string `json:"address"`
	Amount  uint64 `json:"amount"`
}

// A Transaction is a Monero transaction that the wallet has signed but has not sent.
type Transaction struct {
	ID, Key   string
	Blob      []byte
	KeyImages []string
	Fee       uint64
}

// These errors say why the wallet cannot build a transaction.
var (
	ErrFunds    = errors.New("the wallet has too little that is unlocked")
	ErrTooLarge = errors.New("the transaction would have too many inputs")
)

// Build makes and signs a transaction that pays the destinations, without sending it. The wallet reserves no inputs for
// it, so the next transaction may spend the same inputs.
func (w Wallet) Build(ctx context.Context, to []Destination) (Transaction, error) {
	return w.sign(ctx, "transfer", Params{"destinations": to})
}

// BuildSweep makes and signs a transaction that sends all of one output to an address, without sending it. The
// priority, from 1 to 4, sets the transaction's fee.
func (w Wallet) BuildSweep(ctx context.Context, keyImage, address string, priority int) (Transaction, error) {
	params := Params{"key_image": keyImage, "address": address, "priority": priority, "outputs": 1}
	return w.sign(ctx, "sweep_single", params)
}

// sign calls a wallet method that builds a transaction, forbids the wallet to send that transaction, and returns it.
func (w Wallet) sign(ctx context.Context, method string, params Params) (Transaction, error) {
	params["do_not_relay"], params["get_tx_hex"], params["get_tx_key"] = true, true, true
	var r struct {
		ID    string `json:"tx_hash"`
		Key   string `json:"tx_key"`
		Blob  string `json:"tx_blob"`
		Fee   uint64
		Spent struct {
			KeyImages []string `json:"key_images"`
		} `json:"spent_key_images"`
	}
	switch err := w.Call(ctx, method, params, &r); {
	case hasCode(err, codeTxNotPossible), hasCode(err, codeNotEnoughMoney), hasCode(err, codeNotEnoughUnlockedMoney):
		return Transaction{}, ErrFunds
	case hasCode(err, codeTxTooLarge):
		return Transaction{}, ErrTooLarge
	case err != nil:
		return Transaction{}, err
	}
	blob, err := hex.DecodeString(r.Blob)
	if err != nil || len(blob) == 0 || r.ID == "" || r.Key == "" || len(r.Spent.KeyImages) == 0 {
		return Transaction{}, errors.New("the wallet has not signed the transaction; " +
			"it must have its spend key, and be of Monero 0.18 or later")
	}
	return Transaction{ID: r.ID, Key: r.Key, Blob: blob, KeyImages: r.Spent.KeyImages, Fee: r.Fee}, nil
}
