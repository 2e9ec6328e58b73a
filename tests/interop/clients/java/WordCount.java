import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;

/**
 * Counts the values of the topic "words" into "counts", through a repartition topic and a store with a changelog.
 * Its arguments are the broker's address and a state folder. It runs until its input closes.
 */
public final class WordCount {
    private WordCount() {}

    public static void main(String[] arguments) throws Exception {
        Properties properties = new Properties();
        properties.put("application.id", "word-count");
        properties.put("bootstrap.servers", arguments[0]);
        properties.put("state.dir", arguments[1]);
        properties.put("processing.guarantee", "exactly_once_v2");
        properties.put("default.key.serde", Serdes.StringSerde.class);
        properties.put("default.value.serde", Serdes.StringSerde.class);
        // Without a cache every step of a count is written, so a repeated or lost step shows.
        properties.put("statestore.cache.max.bytes", 0);
        properties.put("repartition.purge.interval.ms", 500);

        StreamsBuilder builder = new StreamsBuilder();
        builder.<String, String>stream("words")
                .groupBy((key, word) -> word)
                .count()
                .toStream()
                .mapValues(count -> count.toString())
                .to("counts");

        try (KafkaStreams streams = new KafkaStreams(builder.build(), properties)) {
            streams.setStateListener((state, previous) -> {
                System.out.println(state);
                if (state == KafkaStreams.State.ERROR) {
                    Runtime.getRuntime().halt(1);
                }
            });
            streams.start();
            System.in.readAllBytes();
        }
    }
}
