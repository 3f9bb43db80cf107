import io.spiffe.workloadapi.DefaultWorkloadApiClient;
import io.spiffe.workloadapi.DefaultX509Source;
import java.security.cert.X509Certificate;
import java.util.Base64;

/** Follows an SVID through java-spiffe, at SPIFFE_ENDPOINT_SOCKET, and prints a JSON line for each. */
public class Workload {
  public static void main(String[] arguments) throws Exception {
    try (var source = DefaultX509Source.newSource(); var client = DefaultWorkloadApiClient.newClient()) {
      for (X509Certificate printed = null; ; Thread.sleep(100)) {
        var svid = source.getX509Svid();
        if (svid.getLeaf().equals(printed)) continue;
        printed = svid.getLeaf();
        io.spiffe.svid.x509svid.X509SvidValidator.verifyChain(svid.getChain(), source);
        var bundle = client.fetchX509Bundles().getBundleForTrustDomain(svid.getSpiffeId().getTrustDomain());
        var root = Base64.getEncoder().encodeToString(bundle.getX509Authorities().iterator().next().getEncoded());
        System.out.printf(
            "{\"id\":\"%s\",\"serial\":\"%x\",\"root\":\"%s\"}%n", svid.getSpiffeId(), printed.getSerialNumber(), root);
      }
    }
  }
}
