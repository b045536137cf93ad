// Package assayv1 is Assay's gRPC API, and its generated Go client. Any coordinator
// of a cluster takes any call. The .proto files beside this one are its source.
package assayv1
