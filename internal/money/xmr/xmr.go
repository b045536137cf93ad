// Package xmr converts between whole piconero and amounts of XMR as people write them, and checks Monero addresses.
// Money is never held in a floating-point number.
package xmr

import (
	"fmt"
	"strconv"
	"strings"
)

const (
	decimals = 12
	// One is one XMR, in piconero.
	One = 1_000_000_000_000
)

// Parse reads a decimal amount of XMR, such as "0.25", as piconero.
func Parse(text string) (uint64, error) {
	whole, fraction, _ := strings.Cut(text, ".")
	if digits := whole + fraction; digits == "" || strings.Trim(digits, "0123456789") != "" {
		return 0, fmt.Errorf("%.40q is not an amount of XMR, such as 0.25", text)
	}
	fraction = strings.TrimRight(fraction, "0")
	if len(fraction) > decimals {
		return 0, fmt.Errorf("%.40q has more than %d decimals", text, decimals)
	}
	piconero, err := strconv.ParseUint(whole+fraction+strings.Repeat("0", decimals-len(fraction)), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%.40q is more XMR than the ledger can count", text)
	}
	return piconero, nil
}

// Format returns an amount of piconero as decimal XMR, without trailing zeros.
func Format(piconero uint64) string {
	text := fmt.Sprintf("%d.%012d", piconero/One, piconero%One)
	return strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
}

// RoundDown rounds an amount down to the given number of significant digits, which must be at least 1.
func RoundDown(piconero uint64, digits int) uint64 {
	step := uint64(1)
	for range len(strconv.FormatUint(piconero, 10)) - digits {
		step *= 10
	}
	return piconero - piconero%step
}
