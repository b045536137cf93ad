package xmr

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"filippo.io/edwards25519"
	"golang.org/x/crypto/sha3"
)

// A Network is one of Monero's chains. Regtest uses the same addresses as Mainnet.
type Network string

// These are the networks on which a cluster can pay.
const (
	Mainnet  Network = "mainnet"
	Stagenet Network = "stagenet"
	Testnet  Network = "testnet"
	Regtest  Network = "regtest"
)

// Known reports whether n is Mainnet, Stagenet, Testnet or Regtest.
func (n Network) Known() bool { return n == Mainnet || n == Stagenet || n == Testnet || n == Regtest }

// Check returns an error unless an address passes CheckAddress and belongs to the network n.
func (n Network) Check(address string) error {
	actual, err := CheckAddress(address)
	if err == nil && actual != n && (actual != Mainnet || n != Regtest) {
		return fmt.Errorf("this is an address of %s, and this cluster pays on %s", actual, n)
	}
	return err
}

// The first byte of a decoded address gives its network and its kind. payable has the bytes of standard addresses and
// subaddresses, and integrated has those of integrated addresses.
var (
	payable    = map[byte]Network{18: Mainnet, 42: Mainnet, 24: Stagenet, 36: Stagenet, 53: Testnet, 63: Testnet}
	integrated = []byte{19, 25, 54}
)

// CheckAddress returns the network of a standard address or a subaddress. It refuses every address that a wallet would
// refuse. It also refuses integrated addresses, which cannot share a transaction with other payees.
func CheckAddress(text string) (Network, error) {
	const keyBytes, sumBytes = 32, 4
	const addressLength, integratedLength = 95, 106
	if len(text) != addressLength && len(text) != integratedLength {
		return "", fmt.Errorf("a Monero address has %d characters, and this has %d", addressLength, len(text))
	}
	raw, ok := decodeBase58(text)
	if !ok {
		return "", errors.New("the address has characters that no Monero address has; copy it again")
	}
	body, keccak := raw[:len(raw)-sumBytes], sha3.NewLegacyKeccak256()
	keccak.Write(body)
	network, known := payable[raw[0]]
	switch {
	case !bytes.HasPrefix(keccak.Sum(nil), raw[len(body):]):
		return "", errors.New("the address's checksum is wrong, so it has a typing error; copy it again")
	case slices.Contains(integrated, raw[0]):
		return "", errors.New("this is an integrated address, which cannot be paid along with others; " +
			"give a standard address or a subaddress")
	case !known || len(text) != addressLength:
		return "", errors.New("this is not an address of Monero")
	}
	for key := range slices.Chunk(body[1:], keyBytes) {
		if point, err := new(edwards25519.Point).SetBytes(key); err != nil || !bytes.Equal(point.Bytes(), key) {
			return "", errors.New("the address's keys are not valid, so no wallet can pay it")
		}
	}
	return network, nil
}

// decodeBase58 decodes Monero's variant of base 58, in which each block of 11 digits stands for 8 bytes.
func decodeBase58(text string) (raw []byte, ok bool) {
	const digits = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
	for block := range slices.Chunk([]byte(text), 11) {
		var value uint64
		for _, c := range block {
			digit := strings.IndexByte(digits, c)
			high, low := bits.Mul64(value, uint64(len(digits)))
			value = low + uint64(digit)
			if digit < 0 || high != 0 || value < low {
				return nil, false
			}
		}
		size := len(block) * 8 / 11
		if bits.Len64(value) > 8*size {
			return nil, false
		}
		raw = append(raw, binary.BigEndian.AppendUint64(nil, value)[8-size:]...)
	}
	return raw, true
}
