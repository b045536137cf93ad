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

	"github.com/assay/assay/internal/wire/identity/secret"
)

const (
	maxRequestBytes = 1 << 20
	// stallTime is how long a caller may take to send a request, or to take one message.
	stallTime = 30 * time.Second
)

var httpStatus = map[codes.Code]int{
	codes.InvalidArgument: http.StatusBadRequest, codes.FailedPrecondition: http.StatusBadRequest, codes.OutOfRange: http.StatusBadRequest,
	codes.Unauthenticated: http.StatusUnauthorized, codes.PermissionDenied: http.StatusForbidden, codes.NotFound: http.StatusNotFound,
	codes.AlreadyExists: http.StatusConflict, codes.Aborted: http.StatusConflict, codes.ResourceExhausted: http.StatusTooManyRequests,
	codes.Unavailable: http.StatusServiceUnavailable, codes.DeadlineExceeded: http.StatusGatewayTimeout, codes.Canceled: http.StatusRequestTimeout,
}

type failure struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func failureOf(err error) failure {
	s := status.Convert(err)
	return failure{strings.ToLower(code.Code(s.Code()).String()), secret.Redact(s.Message())}
}

// Fail answers with an error, by its gRPC code.
func Fail(w http.ResponseWriter, err error) {
	number, known := httpStatus[status.Code(err)]
	if !known {
		number = http.StatusInternalServerError
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(number)
	_ = json.NewEncoder(w).Encode(failureOf(err)) // the caller may have gone
}

// JSON returns a message in the API's form: with the names of the proto files, and zero values included.
// A figure that has not been measured is null.
func JSON(m proto.Message) json.RawMessage {
	text, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(m)
	if err == nil {
		text, err = nullUnmeasured(text)
	}
	if err != nil {
		text, _ = json.Marshal(failureOf(err))
	}
	return text
}

// A Route returns what to answer as JSON, or nil if it has answered.
type Route func(w http.ResponseWriter, r *http.Request) (any, error)

func (route Route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	answer, err := route(w, r)
	var text []byte
	if err == nil && answer != nil {
		text, err = json.Marshal(answer)
	}
	if err != nil {
		Fail(w, err)
	} else if answer != nil {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(append(text, '\n')) // the caller may have gone
	}
}

// Body returns a request's, which must be small.
func Body(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(stallTime))
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "the request cannot be read: %v", err)
	}
	return body, control.SetReadDeadline(time.Time{})
}

// Calls adds POST /api/SERVICE/METHOD for the calls of the API that it offers, each of which goes to what reach
// returns. A request is one message. So is a reply, or for a stream, a line with one or an error each.
func Calls(mux *http.ServeMux, offers func(protoreflect.MethodDescriptor) bool, reach func(*http.Request) (context.Context, grpc.ClientConnInterface, error)) {
	mux.Handle("POST /api/{service}/{method}", Route(func(w http.ResponseWriter, r *http.Request) (any, error) {
		found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(r.PathValue("service") + "." + r.PathValue("method")))
		method, isMethod := found.(protoreflect.MethodDescriptor)
		if !isMethod || !offers(method) {
			return nil, status.Errorf(codes.NotFound, "there is no call %.100q here; one is named as in /api/assay.v1.JobService/GetJob", r.URL.Path)
		}
		request := newMessage(method.Input())
		body, err := Body(w, r)
		if err != nil {
			return nil, err
		} else if err := protojson.Unmarshal(body, request); err != nil && len(bytes.TrimSpace(body)) > 0 {
			return nil, status.Errorf(codes.InvalidArgument, "the request is no %s: %.300v", method.Input().Name(), err)
		}
		ctx, conn, err := reach(r)
		if err != nil {
			return nil, err
		}
		name := "/" + r.PathValue("service") + "/" + r.PathValue("method")
		if method.IsStreamingServer() {
			return nil, relay(ctx, w, conn, name, request, method.Output())
		}
		reply := newMessage(method.Output())
		err = conn.Invoke(ctx, name, request, reply)
		return JSON(reply), err
	}))
}

func newMessage(d protoreflect.MessageDescriptor) proto.Message {
	kind, err := protoregistry.GlobalTypes.FindMessageByName(d.FullName())
	if err != nil {
		panic(err) // it was generated along with its service
	}
	return kind.New().Interface()
}

// relay returns only an error that comes before the first message.
func relay(ctx context.Context, w http.ResponseWriter, conn grpc.ClientConnInterface, name string, request proto.Message, kind protoreflect.MessageDescriptor) error {
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, name)
	if err != nil {
		return err
	}
	_, _ = stream.SendMsg(request), stream.CloseSend() // any failure shows on the receiving side
	control := http.NewResponseController(w)
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	for first := true; err == nil; first = false {
		m := newMessage(kind)
		var line any
		switch err = stream.RecvMsg(m); {
		case err == nil:
			line = JSON(m)
		case errors.Is(err, io.EOF):
			return nil
		case first:
			return err
		default:
			line = map[string]failure{"error": failureOf(err)}
		}
		w.Header().Set("Content-Type", "application/x-ndjson")
		err = errors.Join(err, control.SetWriteDeadline(time.Now().Add(stallTime)), json.NewEncoder(w).Encode(line), control.Flush())
	}
	return nil
}
