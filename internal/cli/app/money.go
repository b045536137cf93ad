package app

import (
	"strconv"

	"github.com/assay/assay/internal/money/xmr"
)

// Piconero is an amount of money in Monero's smallest unit. It prints as XMR in text, and as a string of piconero in
// JSON.
type Piconero uint64

// MarshalJSON writes the amount as a quoted number, since many JSON readers would round a large bare number.
func (p Piconero) MarshalJSON() ([]byte, error) {
	return strconv.AppendQuote(nil, strconv.FormatUint(uint64(p), 10)), nil
}

// String returns the amount in XMR, without the unit.
func (p Piconero) String() string { return xmr.Format(uint64(p)) }

// Currency returns the unit to show after an amount: "play XMR" on a cluster with play money, and "XMR" otherwise.
func Currency(play bool) string {
	if play {
		return "play XMR"
	}
	return "XMR"
}
