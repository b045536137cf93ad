package web

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/assay/assay/internal/wire/badfield"
	"github.com/assay/assay/internal/wire/identity/secret"
)

const (
	maxRequestBytes = 1 << 20
	// stallTimeout is how long a caller may take to send a request, or to receive one message of a stream.
	stallTimeout = 30 * time.Second
)

// httpStatus gives the HTTP status for each gRPC code. A code that is not listed gets 500.
var httpStatus = map[codes.Code]int{
	codes.InvalidArgument:    http.StatusBadRequest,
	codes.FailedPrecondition: http.StatusBadRequest,
	codes.OutOfRange:         http.StatusBadRequest,
	codes.Unauthenticated:    http.StatusUnauthorized,
	codes.PermissionDenied:   http.StatusForbidden,
	codes.NotFound:           http.StatusNotFound,
	codes.AlreadyExists:      http.StatusConflict,
	codes.Aborted:            http.StatusConflict,
	codes.ResourceExhausted:  http.StatusTooManyRequests,
	codes.Unavailable:        http.StatusServiceUnavailable,
	codes.DeadlineExceeded:   http.StatusGatewayTimeout,
	codes.Canceled:           http.StatusRequestTimeout,
}

// An errorBody is the JSON form of an error.
type errorBody struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	// Violation is set if the error is about one field of the request.
	Violation *fieldViolation `json:"field_violation,omitempty"`
}

// A fieldViolation gives the path of a request's field that was refused, and says what is wrong with its value.
type fieldViolation struct {
	Field       string `json:"field"`
	Description string `json:"description"`
}

// errorBodyOf returns the JSON form of a gRPC error, with every secret redacted.
func errorBodyOf(err error) errorBody {
	s := status.Convert(err)
	body := errorBody{Code: strings.ToLower(code.Code(s.Code()).String()), Message: secret.Redact(s.Message())}
	if bad := badfield.Of(err); bad != nil {
		body.Violation = &fieldViolation{secret.Redact(bad.GetField()), secret.Redact(bad.GetDescription())}
	}
	return body
}

// writeError answers a request with an error as JSON, under the HTTP status that fits the error's gRPC code.
func writeError(w http.ResponseWriter, err error) {
	number, known := httpStatus[status.Code(err)]
	if !known {
		number = http.StatusInternalServerError
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(number)
	_ = json.NewEncoder(w).Encode(errorBodyOf(err)) // A failure means that the caller has gone.
}

// JSON returns a message in the JSON form of the API, which uses the field names of the proto files and includes zero
// values. A figure that has not been measured is null.
func JSON(m proto.Message) json.RawMessage {
	text, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(m)
	if err == nil {
		text, err = nullUnmeasured(text)
	}
	if err != nil {
		text, _ = json.Marshal(errorBodyOf(err))
	}
	return text
}

// A Route is an HTTP handler that returns the value to send as JSON, or an error. It returns nil for both if it has
// written the response itself.
type Route func(w http.ResponseWriter, r *http.Request) (any, error)

func (route Route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	answer, err := route(w, r)
	var text []byte
	if err == nil && answer != nil {
		text, err = json.Marshal(answer)
	}
	if err != nil {
		writeError(w, err)
	} else if answer != nil {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(append(text, '\n')) // A failure means that the caller has gone.
	}
}

// Body reads the whole body of a request. It refuses a body that is over 1 MiB, or that takes too long to arrive.
func Body(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(stallTimeout))
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "the request cannot be read: %v", err)
	}
	return body, control.SetReadDeadline(time.Time{})
}

// A Connector returns the context and the connection for the gRPC call that an HTTP request asks for.
type Connector func(*http.Request) (context.Context, grpc.ClientConnInterface, error)

// Calls adds the route POST /api/SERVICE/METHOD, which turns JSON requests into calls of the gRPC methods that offers
// accepts. A request and a reply are each one message. A streamed reply has one message or error on each line.
func Calls(mux *http.ServeMux, offers func(protoreflect.MethodDescriptor) bool, connect Connector) {
	mux.Handle("POST /api/{service}/{method}", Route(func(w http.ResponseWriter, r *http.Request) (any, error) {
		fullName := protoreflect.FullName(r.PathValue("service") + "." + r.PathValue("method"))
		found, _ := protoregistry.GlobalFiles.FindDescriptorByName(fullName)
		method, isMethod := found.(protoreflect.MethodDescriptor)
		if !isMethod || !offers(method) {
			return nil, status.Errorf(codes.NotFound,
				"there is no call %.100q here; one is named as in /api/assay.v1.JobService/GetJob", r.URL.Path)
		}
		request := newMessage(method.Input())
		body, err := Body(w, r)
		if err != nil {
			return nil, err
		}
		if err := protojson.Unmarshal(body, request); err != nil && len(bytes.TrimSpace(body)) > 0 {
			return nil, status.Errorf(codes.InvalidArgument, "the request is no %s: %.300v", method.Input().Name(), err)
		}
		ctx, conn, err := connect(r)
		if err != nil {
			return nil, err
		}
		name := "/" + r.PathValue("service") + "/" + r.PathValue("method")
		if method.IsStreamingServer() {
			return nil, forwardStream(ctx, w, conn, name, request, method.Output())
		}
		reply := newMessage(method.Output())
		err = conn.Invoke(ctx, name, request, reply)
		return JSON(reply), err
	}))
}

func newMessage(d protoreflect.MessageDescriptor) proto.Message {
	kind, err := protoregistry.GlobalTypes.FindMessageByName(d.FullName())
	if err != nil {
		panic(err) // Every message's type is registered together with its service.
	}
	return kind.New().Interface()
}

// forwardStream makes a streaming gRPC call, and writes each reply as one line of JSON. It returns an error only if the
// error comes before the first reply. A later error is written as the last line.
func forwardStream(
	ctx context.Context, w http.ResponseWriter, conn grpc.ClientConnInterface,
	name string, request proto.Message, replyType protoreflect.MessageDescriptor,
) error {
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, name)
	if err != nil {
		return err
	}
	_, _ = stream.SendMsg(request), stream.CloseSend() // RecvMsg reports any failure of these.
	lines := NewLines(w)
	for err == nil {
		m := newMessage(replyType)
		if err = stream.RecvMsg(m); errors.Is(err, io.EOF) {
			return lines.End(nil)
		} else if err == nil {
			err = lines.Send(JSON(m))
		}
	}
	return lines.End(err)
}
