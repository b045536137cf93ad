package coordinator

import "google.golang.org/protobuf/types/known/emptypb"

// An opaque message can receive any reply, because protobuf keeps the fields that it does not know.
type opaque = emptypb.Empty
