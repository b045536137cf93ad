// Package tensorboard writes event files that hold scalars. The format is TensorFlow's records, each an Event message.
package tensorboard

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// FileName is one that TensorBoard looks for.
const FileName = "events.out.tfevents.assay"

// The fields of Event, of its Summary, and of that one's Value.
const (
	wallTimeField, stepField, versionField, summaryField = 1, 2, 3, 5
	valueField                                           = 1
	tagField, numberField                                = 1, 2
)

func appendBytes(m []byte, field protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), value)
}

// appendChecked adds data and its masked CRC-32C.
func appendChecked(file, data []byte) []byte {
	sum := crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
	return binary.LittleEndian.AppendUint32(append(file, data...), (sum>>15|sum<<17)+0xa282ead8)
}

func record(at time.Time, fields []byte) []byte {
	event := protowire.AppendFixed64(protowire.AppendTag(nil, wallTimeField, protowire.Fixed64Type), math.Float64bits(float64(at.UnixMicro())/1e6))
	event = append(event, fields...)
	return appendChecked(appendChecked(nil, binary.LittleEndian.AppendUint64(nil, uint64(len(event)))), event)
}

// Start returns the record with which a file begins.
func Start(at time.Time) []byte {
	return record(at, appendBytes(nil, versionField, []byte("brain.Event:2")))
}

// Scalar returns the record of one value.
func Scalar(at time.Time, tag string, step int, value float64) []byte {
	v := protowire.AppendFixed32(protowire.AppendTag(appendBytes(nil, tagField, []byte(tag)), numberField, protowire.Fixed32Type), math.Float32bits(float32(value)))
	fields := protowire.AppendVarint(protowire.AppendTag(nil, stepField, protowire.VarintType), uint64(step))
	return record(at, appendBytes(fields, summaryField, appendBytes(nil, valueField, v)))
}
