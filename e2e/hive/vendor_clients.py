"""Calls the tests' cloud server with the vendors' own clients, and prints what they understood as JSON.

Arguments: the server's URL, and a JSON object with the values of the three clouds' Secrets.
Each cloud's result is its list of zones, or the status and code of the error that its client raised.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import google.auth.transport.requests
import google.oauth2.credentials
import google.oauth2.service_account
import requests
from azure.core.exceptions import HttpResponseError
from azure.core.pipeline.policies import HeadersPolicy
from azure.mgmt.compute import ComputeManagementClient
from googleapiclient import discovery, discovery_cache
from googleapiclient.errors import HttpError
from ibm_cloud_sdk_core import ApiException
from ibm_cloud_sdk_core.authenticators import IAMAuthenticator
from ibm_vpc.vpc_v1 import VpcV1, Zone, ZoneCollection


def refuse_other_hosts(event: str, arguments: tuple[Any, ...]) -> None:
    """Stops a client that would contact its vendor before it resolves or dials anything."""
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect":
        host = arguments[1][0]
    else:
        return
    if host != "127.0.0.1":
        raise RuntimeError(f"a client tried to reach {host}")


def check_schema(value: Any, schema: dict[str, Any], schemas: dict[str, Any]) -> None:
    """Google's client does not parse replies, so they are compared with its API description."""
    schema = schemas.get(schema.get("$ref", ""), schema)
    if schema["type"] == "object":
        for name, field in value.items():
            check_schema(field, schema["properties"][name], schemas)
    elif schema["type"] == "array":
        for item in value:
            check_schema(item, schema["items"], schemas)
    elif not isinstance(value, str) or value not in schema.get("enum", [value]):
        raise ValueError(f"{value!r} does not fit {schema}")


def gcp(url: str, secrets: dict[str, str]) -> object:
    info = json.loads(secrets["osServiceAccount.json"]) | {"token_uri": f"{url}/token"}
    scopes = ["https://www.googleapis.com/auth/compute.readonly"]
    account = google.oauth2.service_account.Credentials.from_service_account_info(info, scopes=scopes)
    account.refresh(google.auth.transport.requests.Request())
    description = json.loads(discovery_cache.get_static_doc("compute", "v1"))
    zones = discovery.build_from_document(
        description,
        credentials=google.oauth2.credentials.Credentials(account.token),
        client_options={"api_endpoint": f"{url}/compute/v1/"},
    ).zones()
    found = []
    request = zones.list(project=info["project_id"], filter="(region eq '.*/us-central1')")
    try:
        while request is not None:
            page = request.execute()
            check_schema(page, {"$ref": "ZoneList"}, description["schemas"])
            found += [f"{zone['name']} {zone['status']}" for zone in page["items"]]
            request = zones.list_next(request, page)
    except HttpError as error:
        return f"{error.status_code} {error.error_details[0]['reason']}"
    return found


def azure(url: str, secrets: dict[str, str]) -> object:
    # Microsoft's token clients refuse a server without TLS, so only the list is checked.
    principal = json.loads(secrets["osServicePrincipal.json"])
    form = {
        "grant_type": "client_credentials",
        "client_id": principal["clientId"],
        "client_secret": principal["clientSecret"],
        "resource": "https://management.azure.com/",
    }
    token = requests.post(f"{url}/{principal['tenantId']}/oauth2/token", data=form, timeout=60).json()
    bearer = HeadersPolicy({"Authorization": f"Bearer {token['access_token']}"})
    unused_credential: Any = object()
    client = ComputeManagementClient(
        unused_credential, principal["subscriptionId"], base_url=url, authentication_policy=bearer
    )
    try:
        skus = list(client.resource_skus.list(filter="location eq 'eastus'"))
    except HttpResponseError as error:
        return f"{error.status_code} {error.error and error.error.code}"
    return {
        sku.name: {
            "zones": [zone for info in sku.location_info or [] for zone in info.zones or []],
            "restricted": [
                zone
                for restriction in sku.restrictions or []
                if restriction.type == "Zone" and restriction.restriction_info
                for zone in restriction.restriction_info.zones or []
            ],
            "capabilities": [f"{it.name}={it.value}" for it in sku.capabilities or []],
        }
        for sku in skus
        if sku.resource_type == "virtualMachines"
    }


def ibmcloud(url: str, secrets: dict[str, str]) -> object:
    client = VpcV1(authenticator=IAMAuthenticator(secrets["ibmcloud_api_key"], url=url))
    client.set_service_url(f"{url}/v1")
    try:
        reply = client.list_region_zones("us-south").get_result()
    except ApiException as error:
        return f"{error.status_code} {error.http_response.json()['errors'][0]['code']}"
    zones = ZoneCollection.from_dict(reply).zones
    return [f"{zone.name} {Zone.StatusEnum(zone.status).value}" for zone in zones]


def main() -> None:
    sys.addaudithook(refuse_other_hosts)
    url, secrets = sys.argv[1], json.loads(sys.argv[2])
    clouds: list[Callable[[str, dict[str, str]], object]] = [azure, gcp, ibmcloud]
    print(json.dumps({cloud.__name__: cloud(url, secrets) for cloud in clouds}))


if __name__ == "__main__":
    main()
