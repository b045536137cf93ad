// Package tensorboard encodes scalar values for TensorBoard's event files. An event file is a series of TensorFlow
// records, each of which holds one Event message.
package tensorboard

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// FileName starts a name by which TensorBoard recognises an event file.
const FileName = "events.out.tfevents.assay"

// These are protobuf field numbers. The three lines are for TensorFlow's messages Event, Summary and Summary.Value.
const (
	wallTimeField, stepField, versionField, summaryField = 1, 2, 3, 5
	valueField                                           = 1
	tagField, numberField                                = 1, 2
)

func appendBytes(m []byte, field protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), value)
}

// appendChecked appends data to file, followed by the masked CRC-32C of data that TensorFlow's records use.
func appendChecked(file, data []byte) []byte {
	sum := crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
	return binary.LittleEndian.AppendUint32(append(file, data...), (sum>>15|sum<<17)+0xa282ead8)
}

// record returns the framed record of an Event message with the given time and further encoded fields.
func record(at time.Time, fields []byte) []byte {
	event := protowire.AppendTag(nil, wallTimeField, protowire.Fixed64Type)
	event = protowire.AppendFixed64(event, math.Float64bits(float64(at.UnixMicro())/1e6))
	event = append(event, fields...)
	length := binary.LittleEndian.AppendUint64(nil, uint64(len(event)))
	return appendChecked(appendChecked(nil, length), event)
}

// Start returns the record that must come first in an event file, and gives the file's format version.
func Start(at time.Time) []byte {
	return record(at, appendBytes(nil, versionField, []byte("brain.Event:2")))
}

// Restart returns the record that tells TensorBoard to forget what earlier event files in the directory have said.
func Restart(at time.Time) []byte {
	const sessionLogField, statusField, started = 7, 1, 1
	log := protowire.AppendVarint(protowire.AppendTag(nil, statusField, protowire.VarintType), started)
	return record(at, appendBytes(nil, sessionLogField, log))
}

// Scalar returns the record that gives the curve named tag a value at one step.
func Scalar(at time.Time, tag string, step int, value float64) []byte {
	v := protowire.AppendTag(appendBytes(nil, tagField, []byte(tag)), numberField, protowire.Fixed32Type)
	v = protowire.AppendFixed32(v, math.Float32bits(float32(value)))
	fields := protowire.AppendVarint(protowire.AppendTag(nil, stepField, protowire.VarintType), uint64(step))
	return record(at, appendBytes(fields, summaryField, appendBytes(nil, valueField, v)))
}
