import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.regex.Pattern;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Drives the Java client over the line protocol in the suite's README. */
public final class Client implements ConsumerRebalanceListener {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final Duration POLL = Duration.ofMillis(100);
    private static final Map<String, String> PROPERTY_OF_OPTION = Map.of(
            "bootstrap", "bootstrap.servers",
            "acks", "acks",
            "codec", "compression.type",
            "transaction", "transactional.id",
            "group", "group.id",
            "instance", "group.instance.id",
            "isolation", "isolation.level",
            "session_ms", "session.timeout.ms",
            "assignor", "partition.assignment.strategy");

    private final BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    private final Map<String, Object> properties = new HashMap<>(Map.of(
            "auto.offset.reset", "earliest",
            "auto.commit.interval.ms", "200",
            "heartbeat.interval.ms", "200",
            "metadata.max.age.ms", "500"));
    private final JsonNode options;
    private KafkaConsumer<String, String> relayed;

    private Client(JsonNode options) {
        this.options = options;
        PROPERTY_OF_OPTION.forEach((option, property) -> {
            if (options.has(option)) {
                properties.put(property, options.get(option).asText());
            }
        });
        if (options.has("security")) {
            secure(options.get("security"));
        }
    }

    public static void main(String[] arguments) throws Exception {
        Client client = new Client(JSON.readTree(arguments[1]));
        switch (arguments[0]) {
            case "produce" -> client.produce();
            case "consume" -> client.consume();
            default -> client.lookup();
        }
    }

    private void secure(JsonNode security) {
        String mechanism = security.get("mechanism").asText();
        String module = mechanism.equals("PLAIN") ? "plain.PlainLoginModule" : "scram.ScramLoginModule";
        properties.put("security.protocol", "SASL_SSL");
        properties.put("ssl.truststore.type", "PEM");
        properties.put("ssl.truststore.location", security.get("ca").asText());
        properties.put("sasl.mechanism", mechanism);
        properties.put("sasl.jaas.config", "org.apache.kafka.common.security.%s required username=%s password=%s;"
                .formatted(module, security.get("user"), security.get("password")));
    }

    private static void emit(String event, Object data) {
        byte[] line = (JSON.valueToTree(Map.of("event", event, "data", data)) + "\n").getBytes(UTF_8);
        System.out.write(line, 0, line.length);
    }

    private KafkaConsumer<String, String> consumer() {
        return new KafkaConsumer<>(properties, new StringDeserializer(), new StringDeserializer());
    }

    private void produce() throws Exception {
        try (var producer = new KafkaProducer<>(properties, new StringSerializer(), new StringSerializer())) {
            if (options.has("transaction")) {
                producer.initTransactions();
            }
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                JsonNode command = JSON.readTree(line);
                List<Long> offsets = List.of();
                switch (command.get("op").asText()) {
                    case "send" -> offsets = send(producer, command.get("records"));
                    case "relay" -> relay(producer, command.get("to").asText(), command.get("count").asInt());
                    case "begin" -> producer.beginTransaction();
                    case "commit" -> producer.commitTransaction();
                    case "abort" -> producer.abortTransaction();
                    default -> throw new IllegalArgumentException(line);
                }
                emit("done", offsets);
            }
        }
        if (relayed != null) {
            relayed.close();
        }
    }

    private static List<Long> send(KafkaProducer<String, String> producer, JsonNode records) throws Exception {
        List<Future<RecordMetadata>> replies = new ArrayList<>();
        for (JsonNode given : records) {
            var record = new ProducerRecord<>(given.get("topic").asText(), given.get("partition").asInt(),
                    given.get("timestamp").asLong(), given.get("key").asText(), given.get("value").asText());
            for (var header : given.get("headers").properties()) {
                record.headers().add(header.getKey(), header.getValue().asText().getBytes(UTF_8));
            }
            replies.add(producer.send(record));
        }
        List<Long> offsets = new ArrayList<>();
        for (var reply : replies) {
            offsets.add(reply.get().offset());
        }
        return offsets;
    }

    private void relay(KafkaProducer<String, String> producer, String to, int count) {
        if (relayed == null) {
            properties.put("enable.auto.commit", "false");
            properties.put("max.poll.records", "1");
            relayed = consumer();
            relayed.subscribe(List.of(options.get("topic").asText()));
        }
        for (int copied = 0; copied < count;) {
            var records = relayed.poll(POLL);
            for (var record : records) {
                producer.send(new ProducerRecord<>(to, record.key(), record.value()));
                producer.sendOffsetsToTransaction(records.nextOffsets(), relayed.groupMetadata());
                copied++;
            }
        }
        producer.flush();
    }

    private void consume() {
        var inputEnded = CompletableFuture.supplyAsync(() -> input.lines().count());
        try (var consumer = consumer()) {
            if (options.has("pattern")) {
                consumer.subscribe(Pattern.compile(options.get("pattern").asText()), this);
            } else {
                consumer.subscribe(List.of(options.get("topic").asText()), this);
            }
            while (!inputEnded.isDone()) {
                consumer.poll(POLL).forEach(Client::emitRecord);
            }
        }
    }

    private static void emitRecord(ConsumerRecord<String, String> record) {
        Map<String, String> headers = new HashMap<>();
        record.headers().forEach(header -> headers.put(header.key(), new String(header.value(), UTF_8)));
        emit("record", Map.of("topic", record.topic(), "partition", record.partition(), "offset", record.offset(),
                "key", record.key(), "value", record.value(), "timestamp", record.timestamp(), "headers", headers));
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        emitPartitions("assigned", partitions);
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        emitPartitions("revoked", partitions);
    }

    private static void emitPartitions(String event, Collection<TopicPartition> partitions) {
        emit(event, partitions.stream().map(each -> List.of(each.topic(), each.partition())).toList());
    }

    private void lookup() {
        var partition = new TopicPartition(options.get("topic").asText(), 0);
        List<Long> offsets = new ArrayList<>();
        try (var consumer = consumer()) {
            for (JsonNode timestamp : options.get("timestamps")) {
                var found = consumer.offsetsForTimes(Map.of(partition, timestamp.asLong())).get(partition);
                offsets.add(found == null ? -1 : found.offset());
            }
        }
        emit("done", offsets);
    }
}
