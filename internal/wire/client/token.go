package client

import (
	"context"
	"crypto/hmac"
	"crypto/rand"

	"github.com/assay/assay/internal/wire/identity/pki"
	"github.com/assay/assay/internal/wire/identity/secret"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// RecognizesToken reports whether the cluster with this certificate authority proves that it has issued a token. The
// cluster learns only the token's id, so asking the wrong cluster does no harm.
func RecognizesToken(
	ctx context.Context, addrs []string, authority pki.Fingerprint, token secret.Secret,
) (bool, error) {
	cluster, err := New(addrs, Credentials{TLS: pki.Client(authority, nil)})
	if err != nil {
		return false, err
	}
	defer cluster.Close()
	request := &assayv1.RecognizeTokenRequest{Id: token.ID, Nonce: []byte(rand.Text())}
	reply, err := Call(ctx, cluster, assayv1.NewAccountServiceClient,
		assayv1.AccountServiceClient.RecognizeToken, request)
	return hmac.Equal(reply.GetProof(), secret.Recognition(token.Hash(), authority, request.GetNonce())), err
}
