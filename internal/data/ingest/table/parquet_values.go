package table

import (
	"encoding/binary"
	"fmt"
	"math/big"
	"strconv"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/assay/assay/internal/engine/codec"
)

// LogicalType returns the meaning that a Parquet schema gives to a node's values, or nil if it gives none.
func LogicalType(node parquet.Node) format.LogicalTypeValue {
	if t := node.Type().LogicalType(); t != nil {
		return t.Value
	}
	return nil
}

// speller returns a function that writes the values of a Parquet leaf as text, and the kind that the leaf declares.
// The function is nil if the leaf's type is not supported.
func speller(c *parquet.Column) (func(parquet.Value) string, kind) {
	spellBytes := func(v parquet.Value) string { return Tidy(string(v.ByteArray())) }
	switch t := LogicalType(c).(type) {
	case *format.DecimalType:
		return func(v parquet.Value) string { return fmt.Sprintf("%se%d", whole(v), -t.Scale) }, numbers
	case *format.Float16Type:
		return func(v parquet.Value) string {
			return spellFloat(codec.Half(binary.LittleEndian.Uint16(v.ByteArray())))
		}, numbers
	case *format.DateType:
		return func(v parquet.Value) string {
			return time.Unix(86400*int64(v.Int32()), 0).UTC().Format(time.DateOnly)
		}, undeclared
	case *format.IntType:
		if !t.IsSigned && t.BitWidth == 64 {
			return func(v parquet.Value) string { return strconv.FormatUint(v.Uint64(), 10) }, numbers
		} else if !t.IsSigned {
			return func(v parquet.Value) string { return strconv.FormatUint(uint64(v.Uint32()), 10) }, numbers
		}
	case *format.StringType, *format.EnumType:
		return spellBytes, text
	case nil, *format.NullType:
	default:
		return nil, undeclared
	}
	switch c.Type().Kind() {
	case parquet.Boolean:
		return func(v parquet.Value) string { return strconv.FormatBool(v.Boolean()) }, undeclared
	case parquet.Int32:
		return func(v parquet.Value) string { return strconv.Itoa(int(v.Int32())) }, numbers
	case parquet.Int64:
		return func(v parquet.Value) string { return strconv.FormatInt(v.Int64(), 10) }, numbers
	case parquet.Float:
		return func(v parquet.Value) string { return spellFloat(float64(v.Float())) }, numbers
	case parquet.Double:
		return func(v parquet.Value) string { return spellFloat(v.Double()) }, numbers
	case parquet.ByteArray:
		return spellBytes, undeclared
	default:
		return nil, undeclared
	}
}

// whole returns the unscaled value of a Parquet decimal, which is stored as an integer or as big-endian two's
// complement bytes.
func whole(v parquet.Value) *big.Int {
	if v.Kind() == parquet.Int32 {
		return big.NewInt(int64(v.Int32()))
	} else if v.Kind() == parquet.Int64 {
		return big.NewInt(v.Int64())
	}
	raw := v.ByteArray()
	n := new(big.Int).SetBytes(raw)
	if len(raw) > 0 && raw[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(raw))))
	}
	return n
}
