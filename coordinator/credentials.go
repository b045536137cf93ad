package coordinator

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/assay/assay/coordinator/internal/api"
	"github.com/assay/assay/coordinator/internal/replicapb"
	"github.com/assay/assay/coordinator/internal/state"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/sys/wait"
	"github.com/assay/assay/internal/wire/identity/pki"
	"github.com/assay/assay/internal/wire/identity/secret"
)

// loadCredentials reads a coordinator's certificate, and the record of the first admin's token, from the directory that
// assay init wrote. It returns nil for both if dir is empty.
func loadCredentials(dir string) (*pki.Credentials, *replicapb.Secret, error) {
	if dir == "" {
		return nil, nil, nil
	}
	credentials, err := pki.Load(dir)
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		// This is not marked as the user's error, because a restart may succeed once the clock has been set.
		return nil, nil, fmt.Errorf("the credentials, or else this machine's clock: %w", err)
	} else if err != nil {
		return nil, nil, usererr.Errorf("the credentials, which assay init writes: %w", err)
	}
	admin, err := secret.ReadAdminHash(dir)
	if err != nil {
		return nil, nil, usererr.Errorf("the credentials, which assay init writes: %w", err)
	}
	record := api.TokenRecord(admin.ID, admin.Hash, state.FirstAdmin, "from the coordinators' files")
	record.GetToken().Replaces = admin.Replaces
	return credentials, record, nil
}

// followRenewals reloads the coordinator's certificate until ctx ends, so that a renewal needs no restart. It warns
// once an hour if the certificate cannot be reloaded, or is about to expire.
func followRenewals(ctx context.Context, credentials *pki.Credentials, log *slog.Logger) {
	const interval, notice = 2 * time.Second, 30 * 24 * time.Hour
	var warned time.Time
	for expires := credentials.Expires(); wait.For(ctx, interval) == nil; expires = credentials.Expires() {
		switch err := credentials.Reload(); {
		case !credentials.Expires().Equal(expires):
			log.Info("certificate renewed", "expires", credentials.Expires())
		case time.Since(warned) < time.Hour:
		case err != nil:
			warned = time.Now()
			log.Warn("keeping the certificate in use", "expires", expires, "error", err)
		case time.Until(expires) < notice:
			warned = time.Now()
			log.Warn("the certificate is about to expire; run assay cert renew", "expires", expires)
		}
	}
}
