package identity

import (
	"crypto/ed25519"
	"encoding/base32"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"time"
)

// A WatchCode lets its holder read one peer's status and earnings, and change nothing. The peer's key signs it, so the
// cluster stores no code.
type WatchCode struct {
	Key PublicKey
	// Series is the peer's series of codes when this code was made. Revoking a peer's codes begins the next series.
	Series  uint32
	Expires time.Time

	signature []byte
}

// A watch code's text is assay_watch_ID_REST. The id is the start of the peer's, and the rest is the key, the series,
// the time of expiry and the signature.
const (
	watchPrefix    = "assay_watch_"
	watchIDDigits  = 12
	watchTermBytes = 4 + 8
)

var watchEncoding = base32.StdEncoding.WithPadding(base32.NoPadding)

func (c WatchCode) terms() []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(nil, c.Series), uint64(c.Expires.Unix()))
}

func (c WatchCode) text() string {
	rest := watchEncoding.EncodeToString(slices.Concat(c.Key, c.terms(), c.signature))
	return watchPrefix + c.Key.ID()[:watchIDDigits] + "_" + rest
}

// NewWatchCode returns the text of a watch code for the key's peer in one cluster.
func (k *Key) NewWatchCode(cluster string, series uint32, expires time.Time) string {
	c := WatchCode{Key: k.Public(), Series: series, Expires: expires}
	c.signature = k.Sign(statement("watch", cluster, c.terms()))
	return c.text()
}

// ParseWatchCode parses the text of a watch code, and checks that its key has signed it for this cluster. The caller
// must still check the code's series and expiry. No error quotes the text.
func ParseWatchCode(cluster, text string) (WatchCode, error) {
	raw, err := watchEncoding.DecodeString(text[strings.LastIndexByte(text, '_')+1:])
	var c WatchCode
	if err == nil && len(raw) == ed25519.PublicKeySize+watchTermBytes+ed25519.SignatureSize {
		terms := raw[ed25519.PublicKeySize:]
		c = WatchCode{
			Key: raw[:ed25519.PublicKeySize], Series: binary.BigEndian.Uint32(terms),
			Expires: time.Unix(int64(binary.BigEndian.Uint64(terms[4:])), 0), signature: terms[watchTermBytes:],
		}
	}
	if c.Key == nil || c.text() != text {
		return WatchCode{}, errors.New("the text is no watch code; copy all that assay worker watch prints")
	} else if !c.Key.Signed(statement("watch", cluster, c.terms()), c.signature) {
		return WatchCode{}, errors.New("the code is for another cluster, or has been changed")
	}
	return c, nil
}
