"""A cluster of up to three nodes, administered with a client that the agent does not use.

Plain listeners allow everything. On the others, the one account has no rights until `allow`.
"""

import trustme
from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewTopic,
    OffsetSpec,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from cryptography.hazmat.primitives import serialization

from tests.apache_kafka.node import Node, fetch_jars
from tests.support.kafka import Broker
from tests.support.programs import wait_for

USER, PASSWORD = "agent", "correct horse, ünïcode"
PATIENCE = 180  # seconds, for a JVM on a busy machine


class Cluster:
    def __init__(self, folder):
        self._folder, self._jars = folder, folder / "jars"
        fetch_jars(self._jars)
        self.ca, self.ca_file = trustme.CA(), folder / "ca.pem"
        self.ca.cert_pem.write_to_path(self.ca_file)
        self.nodes = {1: Node(1, folder / "1", self._jars, security=self._security())}
        self.admin = self._new_admin()

    def close(self):
        for node in self.nodes.values():
            node.kill()

    def start(self, *numbers):
        """Has these nodes running, and known to the first."""
        for number in numbers:
            if number not in self.nodes:
                folder = self._folder / str(number)
                self.nodes[number] = Node(number, folder, self._jars, self.nodes[1])
            self.nodes[number].start()
        self.wait(lambda: set(numbers) <= self._metadata().brokers.keys(), f"nodes {numbers}")

    def settle(self):
        """Until the cluster has dropped the killed nodes, to which an admin request could go."""
        for node in self.nodes.values():
            node.resume()
        if killed := {number for number, node in self.nodes.items() if not node.is_running}:
            self.wait(lambda: not killed & self._metadata().brokers.keys(), "nodes to be fenced")
        self.admin = self._new_admin()

    def create_topic(self, replicas=((1,), (1,), (1,)), name=None, **config):
        """`replicas` lists each partition's nodes, leader first. `config` has _ for a dot."""
        numbers = sorted({number for nodes in replicas for number in nodes})
        self.start(*numbers)
        broker = Broker(",".join(self.nodes[number].address() for number in numbers), None)
        broker.topic = name or broker.topic
        topic = NewTopic(
            broker.topic,
            len(replicas),
            replica_assignment=[list(nodes) for nodes in replicas],
            config={key.replace("_", "."): str(value) for key, value in config.items()},
        )
        self.admin.create_topics([topic])[broker.topic].result()
        self.await_leaders(broker.topic)
        return broker

    def topics(self):
        return self._metadata().topics

    def await_leaders(self, topic):
        def all_answer():
            if not (found := self.topics().get(topic)):
                return False
            asked = {TopicPartition(topic, n): OffsetSpec.latest() for n in found.partitions}
            answers = self.admin.list_offsets(asked, request_timeout=2)
            return all(answer.result().offset >= 0 for answer in answers.values())

        self.wait(all_answer, f"the leaders of {topic}")

    def set_password(self, password, user=USER):
        for mechanism in ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512:
            info = ScramCredentialInfo(mechanism, 4096)
            change = UserScramCredentialUpsertion(user, info, password.encode())
            self.admin.alter_user_scram_credentials([change])[user].result()
        self.await_changes()

    def allow(self, topic, operation, user=USER):
        acl = AclBinding(
            *(ResourceType.TOPIC, topic, ResourcePatternType.LITERAL),
            *(f"User:{user}", "*", AclOperation[operation], AclPermissionType.ALLOW),
        )
        self.admin.create_acls([acl])[acl].result()
        self.await_changes()

    def wait(self, condition, what):
        def holds():
            for node in self.nodes.values():
                node.check_alive()
            try:
                return condition()
            except KafkaException:
                self.admin = self._new_admin()  # the old one may be waiting for a dead node
                return False

        return wait_for(holds, what, PATIENCE)

    def await_changes(self):
        """A broker applies the controller's changes in order, so a new topic marks their end."""
        self.create_topic([[1]])

    def _metadata(self):
        return self.admin.list_topics(timeout=2)

    def _new_admin(self):
        options = {"log_level": 0, "reconnect.backoff.max.ms": 200}
        return AdminClient({"bootstrap.servers": self.nodes[1].address(), **options})

    def _security(self):
        identity, keystore = self.ca.issue_cert("127.0.0.1"), self._folder / "broker.pem"
        key = serialization.load_pem_private_key(identity.private_key_pem.bytes(), None)
        pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        key_pem = key.private_bytes(*pkcs8, serialization.NoEncryption())
        keystore.write_bytes(key_pem + identity.cert_chain_pems[0].bytes())
        package = "org.apache.kafka.common.security"
        scram = f"{package}.scram.ScramLoginModule required;"
        logins = {
            "plain": f'{package}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";',
            "scram-sha-256": scram,
            "scram-sha-512": scram,
        }
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca_file,
            "listener.name.ssl.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": f"RULE:^.*$/{USER}/",
            "sasl.enabled.mechanisms": ",".join(logins).upper(),
            **{
                f"listener.name.{listener}.{mechanism}.sasl.jaas.config": login
                for listener in ("sasl_ssl", "sasl_plaintext")
                for mechanism, login in logins.items()
            },
            # Sessions end this soon, so a client must log in again while it runs.
            "listener.name.sasl_plaintext.scram-sha-256.connections.max.reauth.ms": 2000,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }
