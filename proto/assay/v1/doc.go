// Package assayv1 is Assay's gRPC API, and its generated Go client. Any coordinator
// of a cluster takes any call. The code is generated from the .proto files in this folder.
package assayv1
