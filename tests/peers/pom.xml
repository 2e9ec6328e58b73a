<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the jars that `run` downloads. A profile becomes one folder under target/peers. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>acequia</groupId>
  <artifactId>acequia-peers</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <version.kafka>4.4.0</version.kafka>
    <version.debezium>3.7.1.Final</version.debezium>
    <version.connect-file>4.3.0</version.connect-file>
    <version.log4j>2.26.1</version.log4j>
  </properties>

  <profiles>
    <!-- The class path of the broker, the Connect worker, the command-line tools and Streams applications. -->
    <profile>
      <id>kafka</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>kafka_2.13</artifactId>
          <version>${version.kafka}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>kafka-tools</artifactId>
          <version>${version.kafka}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>connect-runtime</artifactId>
          <version>${version.kafka}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>connect-json</artifactId>
          <version>${version.kafka}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>connect-transforms</artifactId>
          <version>${version.kafka}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>kafka-streams</artifactId>
          <version>${version.kafka}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.logging.log4j</groupId>
          <artifactId>log4j-api</artifactId>
          <version>${version.log4j}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.logging.log4j</groupId>
          <artifactId>log4j-core</artifactId>
          <version>${version.log4j}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.logging.log4j</groupId>
          <artifactId>log4j-slf4j-impl</artifactId>
          <version>${version.log4j}</version>
        </dependency>
      </dependencies>
    </profile>

    <!-- A Connect plugin. The worker supplies Kafka's classes, so they stay out of it. -->
    <profile>
      <id>debezium</id>
      <dependencies>
        <dependency>
          <groupId>io.debezium</groupId>
          <artifactId>debezium-connector-postgres</artifactId>
          <version>${version.debezium}</version>
          <exclusions>
            <exclusion>
              <groupId>org.apache.kafka</groupId>
              <artifactId>*</artifactId>
            </exclusion>
          </exclusions>
        </dependency>
      </dependencies>
    </profile>

    <!-- Kafka's example connectors, also a plugin: a source and a sink for text files. -->
    <profile>
      <id>file</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>connect-file</artifactId>
          <version>${version.connect-file}</version>
          <exclusions>
            <exclusion>
              <groupId>*</groupId>
              <artifactId>*</artifactId>
            </exclusion>
          </exclusions>
        </dependency>
        <!-- They read their version through a class that the worker's release lacks. Its own classes win otherwise. -->
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>kafka-clients</artifactId>
          <version>${version.connect-file}</version>
          <exclusions>
            <exclusion>
              <groupId>*</groupId>
              <artifactId>*</artifactId>
            </exclusion>
          </exclusions>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
