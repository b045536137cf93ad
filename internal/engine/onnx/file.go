package onnx

import (
	"errors"
	"fmt"
	"io"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/assay/assay/internal/engine/onnx/onnxpb"
)

// These constants limit the size of an ONNX file. docs/models.md states them.
const (
	MaxBytes  = 1280 << 20 // the size of a file together with its external data
	maxNodes  = 1 << 16
	maxFields = 1 << 22 // the protobuf fields of all messages; each takes more memory than it takes in the file
)

var (
	errNotONNX       = errors.New("the file is not an ONNX model, or is cut off")
	errTooManyFields = fmt.Errorf("the file has over %d fields", maxFields)
)

// decodeInto unmarshals a protobuf message, unless the message has more than maxFields fields.
func decodeInto(data []byte, message proto.Message) error {
	left := maxFields
	countFields(data, message.ProtoReflect().Descriptor(), &left)
	if left < 0 {
		return errTooManyFields
	}
	return proto.Unmarshal(data, message)
}

func decode(data []byte) (*onnxpb.Model, error) {
	file := new(onnxpb.Model)
	err := decodeInto(data, file)
	if errors.Is(err, errTooManyFields) {
		return nil, err
	}
	if err != nil || len(file.GetGraph().GetOutput()) == 0 {
		if len(data) > 1 && (string(data[:2]) == "PK" || data[0] == 0x80) {
			return nil, errors.New("the file looks like a PyTorch or Keras archive; " +
				"export the model to ONNX first")
		}
		return nil, errNotONNX
	}
	if n := len(outerNodes(file)); n > maxNodes {
		return nil, fmt.Errorf("the file has %d nodes, and the limit is %d", n, maxNodes)
	}
	return file, nil
}

// countFields subtracts the number of fields in an encoded message from left, without allocating. Its recursion is
// bounded, because no message of onnxpb contains itself.
func countFields(data []byte, m protoreflect.MessageDescriptor, left *int) {
	for len(data) > 0 && *left >= 0 {
		number, kind, n := protowire.ConsumeField(data)
		if n < 0 {
			return
		}
		if field := m.Fields().ByNumber(number); field != nil && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(data)
			if body, _ := protowire.ConsumeBytes(data[tag:]); field.Message() != nil {
				countFields(body, field.Message(), left)
			} else if field.IsList() &&
				(field.Kind() == protoreflect.Int64Kind || field.Kind() == protoreflect.Int32Kind) {
				*left -= len(body) / 16 // packed integers may take only a byte each in the file
			}
		}
		*left--
		data = data[n:]
	}
}

// tensors returns every tensor of a file: those in the attributes of nodes, and the initializers.
func tensors(file *onnxpb.Model) (all []*onnxpb.Tensor) {
	for _, n := range outerNodes(file) {
		for _, a := range n.GetAttribute() {
			if a.GetT() != nil {
				all = append(all, a.GetT())
			}
		}
	}
	return append(all, file.GetGraph().GetInitializer()...)
}

// An ExternalFile holds tensors that a model keeps outside its own file.
type ExternalFile interface {
	io.ReaderAt
	io.Closer
}

// Inline returns a model as one self-contained file, with its external data copied in. It calls open to get each
// external file. The tensors of a base stay outside.
func Inline(data []byte, open func(location string) (ExternalFile, error)) ([]byte, error) {
	file, err := decode(data)
	if err != nil {
		return nil, err
	}
	left, external, inBase := int64(MaxBytes-len(data)), false, declared(file)
	for _, t := range tensors(file) {
		if t.GetDataLocation() == 0 || inBase[t] {
			continue
		}
		t.RawData, err = readExternal(open, t, left)
		if err != nil {
			return nil, fmt.Errorf("the external data of %s: %w", t.GetName(), err)
		}
		t.DataLocation, t.ExternalData = nil, nil
		external = true
		left -= int64(len(t.GetRawData()))
	}
	if external {
		return proto.MarshalOptions{Deterministic: true}.Marshal(file)
	}
	return data, nil
}

func readExternal(open func(string) (ExternalFile, error), t *onnxpb.Tensor, limit int64) ([]byte, error) {
	entries := map[string]string{"offset": "0"}
	for _, e := range t.GetExternalData() {
		entries[e.GetKey()] = e.GetValue()
	}
	f, err := open(entries["location"])
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }() // the file was only read, so closing it cannot lose anything
	shape, err := shapeOf(t)
	if err != nil {
		return nil, err
	}
	size := int64(shape.Size() * elements[t.GetDataType()].Bytes())
	offset, err := strconv.ParseInt(entries["offset"], 10, 64)
	if err != nil || size > limit {
		return nil, fmt.Errorf("the tensor's offset is not a number, or its data takes the model past %d MiB",
			MaxBytes>>20)
	}
	data, err := io.ReadAll(io.NewSectionReader(f, offset, size))
	if err == nil && int64(len(data)) < size {
		err = fmt.Errorf("%s is cut off", entries["location"])
	}
	return data, err
}
