import java.io.ByteArrayInputStream;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;

/** Arguments: a URL, a key and two bodies. One is sent with its length, and one in chunks. */
public class Post {
    public static void main(String[] given) throws Exception {
        var client = HttpClient.newHttpClient();
        var whole = BodyPublishers.ofString(given[2]);
        var chunks = BodyPublishers.ofInputStream(() -> new ByteArrayInputStream(given[3].getBytes()));
        for (var body : java.util.List.of(whole, chunks)) {
            var request = HttpRequest.newBuilder(URI.create(given[0]))
                .header("Authorization", "Bearer " + given[1]).POST(body).build();
            System.out.println(client.send(request, BodyHandlers.discarding()).statusCode());
        }
    }
}
